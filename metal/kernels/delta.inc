// The gated delta rule of tensor.DeltaStep. LANES threads take COLUMNS value dimensions of one head through every token.
// Each keeps SHARE key dimensions of that part of the state in its registers.
constexpr int SHARE = KEY_DIM / LANES;
constexpr int KEYS = KEY_HEADS * KEY_DIM, VALUES = VALUE_HEADS * VALUE_DIM;
if (grid_y * COLUMNS >= VALUE_DIM) return;

const int rows = qkv_shape[0], lane = grid_x, head = grid_z;
const int first_key = head / (VALUE_HEADS / KEY_HEADS) * KEY_DIM + lane * SHARE;
const int first_value = head * VALUE_DIM + grid_y * COLUMNS;
const float rate = EXP(float(log_rates[head])), time_bias = float(time_biases[head]);

float state[COLUMNS][SHARE];
for (int c = 0; c < COLUMNS; c++) {
    for (int i = 0; i < SHARE; i++) state[c][i] = past[(first_value + c) * KEY_DIM + lane * SHARE + i];
}

for (int row = 0; row < rows; row++) {
    const int start = row * (2 * KEYS + VALUES);
    float q[SHARE], k[SHARE], qq = 0.0f, kk = 0.0f;
    for (int i = 0; i < SHARE; i++) {
        q[i] = float(qkv[start + first_key + i]);
        k[i] = float(qkv[start + KEYS + first_key + i]);
        qq += q[i] * q[i];
        kk += k[i] * k[i];
    }
    const float q_scale = RSQRT((LANE_SUM(qq) + 1e-6f) * float(KEY_DIM)), k_scale = RSQRT(LANE_SUM(kk) + 1e-6f);

    const float elapsed = float(times[row * VALUE_HEADS + head]) + time_bias;
    const float softplus = elapsed > 20.0f ? elapsed : LOG1P(EXP(elapsed));
    const float decay = EXP(-rate * softplus);
    const float strength = 1.0f / (1.0f + EXP(-float(strengths[row * VALUE_HEADS + head])));

    for (int c = 0; c < COLUMNS; c++) {
        float recalled = 0.0f, answer = 0.0f;
        for (int i = 0; i < SHARE; i++) {
            state[c][i] *= decay;
            recalled += state[c][i] * k[i];
        }
        const float surprise = float(qkv[start + 2 * KEYS + first_value + c]) - LANE_SUM(recalled) * k_scale;
        for (int i = 0; i < SHARE; i++) {
            state[c][i] += k[i] * (surprise * strength * k_scale);
            answer += state[c][i] * q[i];
        }
        answer = LANE_SUM(answer) * q_scale;
        if (lane == 0) output[row * VALUES + first_value + c] = static_cast<T>(answer);
    }
}

for (int c = 0; c < COLUMNS; c++) {
    for (int i = 0; i < SHARE; i++) next[(first_value + c) * KEY_DIM + lane * SHARE + i] = state[c][i];
}
