"""Arrays in, arrays out: triangles, rank and refinement. Nothing here knows a name or a frame."""
