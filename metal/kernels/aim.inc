// Normalises and rotates one token's queries and keys. LANES threads take a head; the keys' follow the queries'.
// A norm covers a run of one or more whole heads. numbers is its epsilon, and then each pair's frequency.
const int lane = grid_x;
const bool is_key = grid_y >= HEADS;
const int start = (is_key ? grid_y - HEADS : grid_y) * DIM, run = is_key ? KEY_RUN : QUERY_RUN, run_start = start / run * run;
#define INPUT(i) (is_key ? float(keys[i]) : float(queries[i]))
#define GAINED(i) (INPUT(i) * (is_key ? float(key_gain[(i) - run_start]) : float(query_gain[(i) - run_start])))

float squares = 0.0f;
for (int i = run_start + lane; i < run_start + run; i += LANES) squares += INPUT(i) * INPUT(i);
const float scale = RSQRT(LANE_SUM(squares) / float(run) + numbers[0]);

for (int d = lane; d < DIM; d += LANES) {
    float x = GAINED(start + d);
    if (d < 2 * PAIRS) {
        const bool second = ADJACENT ? d % 2 == 1 : d >= PAIRS;
        const int pair = ADJACENT ? d / 2 : d % PAIRS, apart = ADJACENT ? 1 : PAIRS;
        const float angle = float(position[0]) * numbers[1 + pair];
        const float partner = second ? GAINED(start + d - apart) : -GAINED(start + d + apart);
        x = x * COS(angle) + partner * SIN(angle);
    }
    if (is_key) {
        turned_keys[start + d] = static_cast<T>(x * scale);
    } else {
        turned_queries[start + d] = static_cast<T>(x * scale);
    }
}
