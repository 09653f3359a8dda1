"""The package's imports form no circle, and its core loads no heavy library."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("torchgeosom", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # This raises a CycleError that names the circle.
    assert order.index("torchgeosom.lattice.base") < order.index("torchgeosom.lattice.grid")


def test_the_maps_load_no_library_for_images_tables_plots_or_commands():
    code = "import sys, torchgeosom.maps; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "torchgeosom.maps.presets" in loaded
    assert not loaded & {"PIL", "pyarrow", "matplotlib", "typer"}
