// The weighted sum of each row's experts, in router order. Pair i's output is row places[i]. A thread has one element.
const int column = grid_x, row = grid_y;
if (column >= HIDDEN) return;

float total = 0.0f;
for (int pair = row * TOP_K; pair < (row + 1) * TOP_K; pair++) {
    total = FMA(float(weights[pair]), float(outputs[int(places[pair]) * HIDDEN + column]), total);
}
sums[row * HIDDEN + column] = static_cast<T>(total);
