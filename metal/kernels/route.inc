// A tensor.Router. LANES threads take one row, and each ranks every LANES-th expert. Lane k is left with the k-th best.
constexpr int SHARE = (EXPERTS + LANES - 1) / LANES;
constexpr float LOWEST = -1e38f, TAKEN = -2e38f;
const int lane = grid_x, row = grid_y, first = row * EXPERTS;

float peak = LOWEST, total = 0.0f;
if (!SIGMOID && (BIASED || !RENORMALIZE)) {
    for (int e = lane; e < EXPERTS; e += LANES) peak = float(logits[first + e]) > peak ? float(logits[first + e]) : peak;
    peak = LANE_MAX(peak);
    for (int e = lane; e < EXPERTS; e += LANES) total += EXP(float(logits[first + e]) - peak);
    total = LANE_SUM(total);
}

// Logits rank as scores do. What is not a number ranks last, so that every choice is an expert.
float ranks[SHARE];
for (int i = 0; i < SHARE; i++) {
    const int e = lane + i * LANES;
    ranks[i] = TAKEN;
    if (e < EXPERTS) {
        float rank = float(logits[first + e]);
        if (BIASED) rank = (SIGMOID ? 1.0f / (1.0f + EXP(-rank)) : EXP(rank - peak) / total) + float(bias[e]);
        ranks[i] = rank > LOWEST ? rank : LOWEST;
    }
}

int mine = 0;
for (int k = 0; k < TOP_K; k++) {
    float best = TAKEN;
    int at = EXPERTS;
    for (int i = 0; i < SHARE; i++) {
        if (ranks[i] > best) {
            best = ranks[i];
            at = lane + i * LANES;
        }
    }
    const float top = LANE_MAX(best);
    const int expert = -int(LANE_MAX(-float(best == top ? at : EXPERTS)));  // the first wins a tie
    for (int i = 0; i < SHARE; i++) ranks[i] = lane + i * LANES == expert ? TAKEN : ranks[i];
    if (lane == k) mine = expert;
}

const bool chose = lane < TOP_K;
const float logit = float(logits[first + mine]);
if (!SIGMOID && RENORMALIZE) peak = LANE_MAX(chose ? logit : LOWEST);
float score = SIGMOID ? 1.0f / (1.0f + EXP(-logit)) : EXP(logit - peak);
if (RENORMALIZE) total = LANE_SUM(chose ? score : 0.0f) + 1e-20f;  // every sigmoid may be 0
if (RENORMALIZE || !SIGMOID) score /= total;
if (SCALED) score *= float(scales[mine]);
if (chose) {
    experts[row * TOP_K + lane] = mine;
    weights[row * TOP_K + lane] = static_cast<T>(score);
}
