package sensors

/*
#include <stdint.h>

// As in <notify.h>, which the headers that this is vetted with lack. A status of 0 is success.
uint32_t notify_register_check(const char *name, int *token);
uint32_t notify_get_state(int token, uint64_t *state);
uint32_t notify_cancel(int token);

// The system's thermal pressure, from 0 for nominal to 4, or -1.
static int thermal_pressure(void) {
	int token;
	uint64_t level;
	if (notify_register_check("com.apple.system.thermalpressurelevel", &token) != 0) return -1;
	uint32_t status = notify_get_state(token, &level);
	notify_cancel(token);
	return status == 0 ? (int)level : -1;
}
*/
import "C"

func thermalLevel() int { return int(C.thermal_pressure()) }
