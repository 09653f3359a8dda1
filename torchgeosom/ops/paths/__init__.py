"""Operations on graphs, and the (min, +) products behind `floyd_warshall`."""
