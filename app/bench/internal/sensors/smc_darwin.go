package sensors

/*
#include <dlfcn.h>
#include <mach/mach.h>
#include <stdbool.h>
#include <string.h>

// IOKit is looked up at run time, as IOReport is, so that this compiles without Apple's frameworks.
static void *(*IOServiceMatching)(const char *class_name);
static kern_return_t (*IOServiceGetMatchingServices)(mach_port_t main_port, void *matching, mach_port_t *iterator);
static mach_port_t (*IOIteratorNext)(mach_port_t iterator);
static kern_return_t (*IORegistryEntryGetName)(mach_port_t entry, char name[128]);
static kern_return_t (*IOObjectRelease)(mach_port_t object);
static kern_return_t (*IOServiceOpen)(mach_port_t service, mach_port_t task, uint32_t type, mach_port_t *connection);
static kern_return_t (*IOServiceClose)(mach_port_t connection);
static kern_return_t (*IOConnectCallStructMethod)(mach_port_t connection, uint32_t selector, const void *in, size_t in_size,
	void *out, size_t *out_size);

#define FIND_IN_KIT(name) ((name = dlsym(kit, #name)) != NULL)

static bool find_iokit(void) {
	void *kit = dlopen("/System/Library/Frameworks/IOKit.framework/IOKit", RTLD_LAZY);
	return kit && FIND_IN_KIT(IOServiceMatching) && FIND_IN_KIT(IOServiceGetMatchingServices) && FIND_IN_KIT(IOIteratorNext) &&
		FIND_IN_KIT(IORegistryEntryGetName) && FIND_IN_KIT(IOObjectRelease) && FIND_IN_KIT(IOServiceOpen) &&
		FIND_IN_KIT(IOServiceClose) && FIND_IN_KIT(IOConnectCallStructMethod);
}

// Returns a connection to the controller's keys, or 0.
static mach_port_t connect_smc(void) {
	mach_port_t services, service, connection = 0;
	if (IOServiceGetMatchingServices(MACH_PORT_NULL, IOServiceMatching("AppleSMC"), &services) != KERN_SUCCESS) return 0;
	while (!connection && (service = IOIteratorNext(services))) {
		char name[128];
		if (IORegistryEntryGetName(service, name) == KERN_SUCCESS && strcmp(name, "AppleSMCKeysEndpoint") == 0 &&
			IOServiceOpen(service, mach_task_self(), 0, &connection) != KERN_SUCCESS) connection = 0;
		IOObjectRelease(service);
	}
	IOObjectRelease(services);
	return connection;
}

static void disconnect_smc(mach_port_t connection) { IOServiceClose(connection); }

static kern_return_t call_smc(mach_port_t connection, const uint8_t *question, uint8_t *answer, size_t size) {
	enum { handle_event = 2 };
	return IOConnectCallStructMethod(connection, handle_event, question, size, answer, &size);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"sync"
)

var hasIOKit = sync.OnceValue(func() bool { return bool(C.find_iokit()) })

func openSMC() (sensor, error) {
	if !hasIOKit() {
		return sensor{}, errors.New("IOKit did not load")
	}
	connection := C.connect_smc()
	if connection == 0 {
		return sensor{}, errors.New("this machine has no SMC to read")
	}
	return smcSensor(func(question smcMessage) (answer smcMessage, err error) {
		status := C.call_smc(connection, (*C.uint8_t)(&question[0]), (*C.uint8_t)(&answer[0]), C.size_t(len(answer)))
		if status != 0 {
			err = fmt.Errorf("IOKit's status is %#x", uint32(status))
		}
		return answer, err
	}, func() { C.disconnect_smc(connection) }), nil
}
