"""What sets each cluster apart: its distinctive words, and the columns in which it differs."""

import numpy as np
import pyarrow
import pyarrow.compute as compute

from ..analysis.profiles import Trait
from ..data.lazy import NDArray
from ..tables.frames import Column

_WORDS, _PHRASES = 4, 3  # the most words, and the most phrases, in a cluster's name
_SIGNIFICANT = 15  # Chance gives a log-likelihood ratio this high to one word in 10,000.
_EFFECT = 0.4  # in standard deviations: the least difference that is mentioned


def distinctive_words(texts: list[Column], labels: NDArray) -> dict[int, list[str]]:
    """The words that are much commoner in each cluster than outside it, the most telling first.

    With p and q the shares of the rows inside and outside that have a word, words are ranked by
    `p log(p / q)`. A word needs p above both 2 q and 5%, and must pass the test of Dunning (1993).
    """
    clusters, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    found: dict[int, list[str]] = {cluster: [] for cluster in clusters.tolist()}
    if not texts or len(clusters) < 2:
        return found
    vocabulary, rows, words = _words(texts)
    pairs, inside = np.unique(members[rows] * len(vocabulary) + words, return_counts=True)
    member, word = np.divmod(pairs, max(1, len(vocabulary)))
    size, total = sizes[member], np.bincount(words)[word]
    p, q = inside / size, (total - inside + 0.5) / (len(labels) - size)
    ratio = 2 * (
        _log_likelihood(inside, size)
        + _log_likelihood(total - inside, len(labels) - size)
        - _log_likelihood(total, len(labels))
    )
    telling = np.flatnonzero((ratio > _SIGNIFICANT) & (inside > 1) & (p > np.maximum(2 * q, 0.05)))
    for pair in telling[np.argsort(-(p * np.log(p / q))[telling], stable=True)]:
        if len(name := found[clusters[member[pair]]]) < _WORDS:
            name.append(vocabulary[word[pair]])
    return found


def phrases(traits: dict[str, Trait]) -> list[str]:
    """One cluster's strongest traits, such as "high income" or "shop is web"."""
    strongest = sorted(traits.items(), key=lambda item: -abs(item[1].effect))[:_PHRASES]
    return [
        f"{name} is {typical[:60]}"
        if isinstance(typical, str)
        else f"{'high' if effect > 0 else 'low'} {name}"
        for name, (typical, effect) in strongest
        if abs(effect) > _EFFECT
    ]


def _words(texts: list[Column]) -> tuple[list[str], NDArray, NDArray]:
    """The vocabulary, and the row and the word of each occurrence. A word counts once in a row."""
    starts = (compute.utf8_slice_codeunits(text.fill_null(""), 0, 2000) for text in texts)
    joined = compute.binary_join_element_wise(*starts, pyarrow.scalar(" ", "large_string")).combine_chunks()
    # Chinese and Japanese have no spaces, and most of their words have two characters.
    joined = compute.replace_substring_regex(compute.utf8_lower(joined), r"\p{Han}{2}", r" \0 ")
    lists = compute.split_pattern_regex(joined, r"'*[^\pL\pM\pN']+'*")
    is_word = compute.match_substring_regex(lists.flatten(), r"^\pL.{1,29}$")
    words = lists.flatten().filter(is_word).dictionary_encode()
    rows = compute.list_parent_indices(lists).filter(is_word).to_numpy()
    pairs = np.unique(words.indices.to_numpy().astype(np.int64) * len(joined) + rows)
    return words.dictionary.to_pylist(), pairs % len(joined), pairs // len(joined)


def _log_likelihood(hits: NDArray, rows: NDArray | int) -> NDArray:
    """The log-likelihood of `hits` among `rows`, under the binomial distribution that fits them best."""
    return sum(count * np.log(np.maximum(count, 1) / rows) for count in (hits, rows - hits))  # type: ignore[return-value]
