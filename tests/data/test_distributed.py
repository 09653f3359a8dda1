"""Two Gloo ranks on loopback. One pair of processes runs every case, and the tests read what they saw."""

import datetime
import gc
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as distributed
from torch import nn
from torch.testing import assert_close

from helpers import checking_map, side_of
from torchgeosom import SOM, Callback, GeodesicSOM, GrowingSOM, MedianSOM, SOMLayer, StopOnCDbw, load

LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
LOOPBACK["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))  # The ranks import the tests' helpers.
CASES = {  # a map, the rows, those of rank 0, and whether they are weighted
    "batch": (partial(SOM, (4, 5)), 500, 120, False),
    "empty shard": (partial(SOM, (4, 5)), 500, 0, True),
    "subsampled": (partial(SOM, (4, 5), epochs=3), 20_000, 13_000, False),
    "textbook": (partial(SOM, (4, 5), epochs=3, subsample=False), 20_000, 20_000, True),
    "manhattan": (partial(SOM, (3, 3), metric="manhattan"), 500, 0, False),
    "gaps": (partial(SOM, (3, 3), missing=True), 500, 499, False),
    "median": (partial(MedianSOM, (3, 3)), 500, 77, True),
    "median, in blocks": (partial(MedianSOM, (3, 3), epochs=2, warmup=1), 200_000, 90_000, False),
    "growing": (partial(GrowingSOM, 5), 100, 30, False),
    "geodesic": (partial(GeodesicSOM, 4, vertices=40), 9000, 0, False),
    "online": (partial(SOM, 4, mode="online", epochs=1), 100, 30, False),
}


def table(name):
    make, rows, cut, weighted = CASES[name]
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randn(rows, 3, generator=generator), torch.rand(rows, generator=generator)
    if name == "gaps":
        x[::3, 1] = torch.nan
    return make, x, weight if weighted else None, cut


class Fails(Callback):
    def on_epoch_end(self, progress):
        raise OSError("the disk is full")


def train_layer(rank=None):
    """An encoder and a layer, on one rank's half of each batch or on the whole."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 4), SOMLayer((4, 4), 4, anneal_steps=10)).double()
    model = network if rank is None else nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    for batch in torch.randn(205, 2, 30, 3).double():  # past the step at which the units are sorted
        batch *= 1 if network[1].steps < 20 else 0.2  # which leaves the outer units idle
        optimizer.zero_grad()
        model(batch if rank is None else batch[rank]).loss.backward()
        optimizer.step()
    return network.state_dict()


def stream(own=slice(None), group=None):
    som = SOM((3, 3))
    for batch in table("batch")[1].split(100):
        som.partial_fit(batch[own], group=group, half_life=150)
    return som.weight


def member(rank, folder):
    torch.set_num_threads(1)
    wait = datetime.timedelta(seconds=60)
    distributed.init_process_group("gloo", f"file://{folder}/store", wait, world_size=2, rank=rank)
    torch.save(run_cases(rank, distributed.group.WORLD), f"{folder}/{rank}.pt")
    gc.collect()  # tracebacks hold the group, and Gloo can abort if its threads outlive the interpreter
    distributed.barrier()
    distributed.destroy_process_group()


def run_cases(rank, group):
    seen = {"layer": train_layer(rank), "stream": stream(slice(30, None) if rank else slice(30), group)}
    for name in CASES:
        make, x, weight, cut = table(name)
        own = slice(cut, None) if rank else slice(cut)
        seen[name] = (
            make().fit(x[own], sample_weight=None if weight is None else weight[own], group=group).weight
        )

    for cut in 0, 4000:
        x = torch.arange(9000.0)[cut * rank : 9000 if rank else cut, None]
        seen[f"side data {cut}"] = checking_map().fit(x, group=group, side_data=side_of(x)).weight

    x, stop = table("batch")[1][250 * rank :][:250], StopOnCDbw(patience=1)
    seen["stopped"] = MedianSOM((4, 4), seed=None).fit(x, callbacks=[stop], group=group).weight
    seen["watched"] = bool(stop.history)
    for name, som, shard, callbacks in [
        ("bad value", SOM(3), x / (1 - rank), None),
        ("bad width", SOM(3), x[:, rank:], None),
        ("no rows", SOM(3), x[:0], None),
        ("other settings", SOM(3 + rank), x, None),
        ("bad start", SOM(3, init=x[: 3 + rank]), x, None),
        ("bad callback", SOM(3), x, [Fails()]),
    ]:
        with pytest.raises((ValueError, RuntimeError, OSError)) as caught:
            som.fit(shard, callbacks=callbacks, group=group)
        seen[name] = str(caught.value)
    for subsample in False, True:
        for rows in 30_000, 300_000:
            with patch.object(distributed, "all_reduce", wraps=distributed.all_reduce) as spy:
                SOM((4, 4), subsample=subsample).fit(torch.randn(rows, 3), group=group)
            seen[f"traffic {subsample} {rows}"] = sum(call.args[0].numel() for call in spy.call_args_list)
    return seen


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    members = [
        subprocess.Popen([sys.executable, __file__, str(rank), folder], env=LOOPBACK) for rank in (0, 1)
    ]
    try:
        assert [process.wait(120) for process in members] == [0, 0]
    finally:
        for process in members:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_give_the_map_of_one_process(ranks, name):
    make, x, weight, _ = table(name)
    assert torch.equal(ranks[0][name], ranks[1][name])
    assert_close(ranks[0][name], make().fit(x, sample_weight=weight).weight, atol=2e-3, rtol=0)


def test_two_ranks_keep_the_codebook_of_one_process_on_the_joined_batches(ranks):
    assert_close(ranks[0]["layer"], ranks[1]["layer"], rtol=0, atol=0)
    assert_close(ranks[0]["layer"], train_layer())


def test_two_ranks_stream_as_one_process_does(ranks):
    assert torch.equal(ranks[0]["stream"], ranks[1]["stream"])
    assert_close(ranks[0]["stream"], stream())


def test_rank_0_alone_watches_and_all_follow_it(ranks):
    assert [seen["watched"] for seen in ranks] == [True, False]
    assert torch.equal(ranks[0]["stopped"], ranks[1]["stopped"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bad value", "must be finite"),
        ("bad width", "one width"),
        ("no rows", "one width"),
        ("other settings", "same settings"),
        ("bad start", "init must"),
        ("bad callback", "disk is full"),
    ],
)
def test_a_fault_on_one_rank_is_raised_on_both(ranks, name, message):
    assert all(message in seen[name] for seen in ranks)


@pytest.mark.parametrize("subsample", [False, True])
def test_traffic_does_not_grow_with_the_rows(ranks, subsample):
    assert 0 < ranks[0][f"traffic {subsample} 300000"] < 1.1 * ranks[0][f"traffic {subsample} 30000"]


def torchrun(line, folder):
    script, *arguments = line.split()
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [sys.executable, *launch, Path(__file__).parents[2] / "scripts" / script, *arguments],
        cwd=folder,
        env=LOOPBACK | {"CUDA_VISIBLE_DEVICES": ""},
        check=True,
        timeout=120,
    )
    assert len(list(folder.rglob("*tfevents*"))) == 1


@pytest.mark.parametrize(
    "line",
    ["train_distributed.py rows.npy --side=4", "train_map.py rows.npy --side=4 --seeds=1 --set init=pca"],
)
def test_a_map_script_under_torchrun(line, tmp_path):
    np.save(tmp_path / "rows.npy", x := table("batch")[1].numpy())
    torchrun(line, tmp_path)
    assert_close(load(next(tmp_path.rglob("map.pt"))).weight, SOM((4, 4)).fit(x).weight)


def test_the_autoencoder_script_under_torchrun(tmp_path):
    torchrun("train_autoencoder.py --steps=3 --side=4", tmp_path)
    assert torch.load(tmp_path / "runs/autoencoder/network.pt")["codebook.steps"] == 3


if __name__ == "__main__":
    member(int(sys.argv[1]), sys.argv[2])


@pytest.mark.parametrize("cut", [0, 4000])
def test_side_data_stays_with_its_rows_over_ranks(cut, ranks):
    assert [seen[f"side data {cut}"].item() for seen in ranks] == [9000, 9000]
