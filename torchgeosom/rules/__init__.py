"""How units move: one file a rule, and what rules share. No rule imports a map."""
