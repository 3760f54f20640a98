// A causal convolution and its SiLU. Think of past [HISTORY, CHANNELS] and tokens [rows, CHANNELS] as one sequence. A
// thread has one channel of one of its places: the first rows places make the output, and the others the next state.
constexpr int HISTORY = (TAPS - 1) * DILATION;
const int rows = tokens_shape[0], channel = grid_x, place = grid_y;
if (channel >= CHANNELS) return;

if (place >= rows) {
    if (place < HISTORY) {
        next[(place - rows) * CHANNELS + channel] = past[place * CHANNELS + channel];
    } else {
        next[(place - rows) * CHANNELS + channel] = tokens[(place - HISTORY) * CHANNELS + channel];
    }
    return;
}

float total = 0.0f;
for (int tap = 0; tap < TAPS; tap++) {
    const int from = place + tap * DILATION;
    const float seen =
        from < HISTORY ? float(past[from * CHANNELS + channel]) : float(tokens[(from - HISTORY) * CHANNELS + channel]);
    total += seen * float(taps[channel * TAPS + tap]);
}
output[place * CHANNELS + channel] = static_cast<T>(total / (1.0f + EXP(-total)));
