// Deals pairs out into tiles of HEIGHT rows, each for one slot. It is for CUDA alone, and runs as one block.
// A slot's pairs land in any order, which changes no bit. Spare places take row 0, and spare tiles the first pair's slot.
__shared__ unsigned next[SLOTS];  // a slot's count of pairs, and then its next free place
const int pairs = slots_shape[0], tiles = tile_count[0];

for (int slot = grid_x; slot < SLOTS; slot += THREADS) next[slot] = 0;
for (int tile = grid_x; tile < tiles; tile += THREADS) tile_slots[tile] = min(slots[0], SLOTS - 1u);
for (int place = grid_x; place < tiles * HEIGHT; place += THREADS) tile_rows[place] = 0;
__syncthreads();

for (int pair = grid_x; pair < pairs; pair += THREADS) atomicAdd(&next[min(slots[pair], SLOTS - 1u)], 1u);
__syncthreads();

if (grid_x == 0) {
    unsigned place = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        const unsigned count = next[slot];
        next[slot] = place;
        place += (count + HEIGHT - 1) / HEIGHT * HEIGHT;
    }
}
__syncthreads();

for (int pair = grid_x; pair < pairs; pair += THREADS) {
    const unsigned slot = min(slots[pair], SLOTS - 1u), place = atomicAdd(&next[slot], 1u);
    places[pair] = place;
    tile_rows[place] = rows[pair];
    if (place % HEIGHT == 0) tile_slots[place / HEIGHT] = slot;
}
