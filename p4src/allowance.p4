// Counts uses within a window of 128 ms, in one cell: the window's number, then the count.
// A spent allowance is only read, so a flood on many cores does not contend for it.

#define WINDOW(time) ((bit<48>)((time) >> 7))
#define SPENT(cell, time) (cell[63:16] == WINDOW(time) ? cell[15:0] : 16w0)
#define SPEND(cell, time) (WINDOW(time) ++ (SPENT(cell, time) + 1))
