package sensors

/*
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// IOReport is private, so it is looked up at run time: a macOS without it must still start Sluice.
typedef const void *ref;

static ref (*CFStringCreateWithCString)(ref allocator, const char *text, uint32_t encoding);
static unsigned char (*CFStringGetCString)(ref string, char *text, long size, uint32_t encoding);
static ref (*CFDictionaryCreateMutableCopy)(ref allocator, long capacity, ref dictionary);
static ref (*CFDictionaryGetValue)(ref dictionary, ref key);
static long (*CFArrayGetCount)(ref array);
static ref (*CFArrayGetValueAtIndex)(ref array, long index);
static void (*CFRelease)(ref object);
static ref (*IOReportCopyChannelsInGroup)(ref group, ref subgroup, uint64_t, uint64_t, uint64_t);
static ref (*IOReportCreateSubscription)(ref, ref channels, ref *subscribed, uint64_t, ref);
static ref (*IOReportCreateSamples)(ref subscription, ref channels, ref);
static ref (*IOReportChannelGetChannelName)(ref channel);
static ref (*IOReportChannelGetUnitLabel)(ref channel);
static int64_t (*IOReportSimpleGetIntegerValue)(ref channel, int32_t *);

#define FIND(library, name) ((name = dlsym(library, #name)) != NULL)

static bool find_ioreport(void) {
	void *core = dlopen("/System/Library/Frameworks/CoreFoundation.framework/CoreFoundation", RTLD_LAZY);
	void *report = dlopen("/usr/lib/libIOReport.dylib", RTLD_LAZY);
	return core && report && FIND(core, CFStringCreateWithCString) && FIND(core, CFStringGetCString) &&
		FIND(core, CFDictionaryCreateMutableCopy) && FIND(core, CFDictionaryGetValue) && FIND(core, CFArrayGetCount) &&
		FIND(core, CFArrayGetValueAtIndex) && FIND(core, CFRelease) && FIND(report, IOReportCopyChannelsInGroup) &&
		FIND(report, IOReportCreateSubscription) && FIND(report, IOReportCreateSamples) &&
		FIND(report, IOReportChannelGetChannelName) && FIND(report, IOReportChannelGetUnitLabel) &&
		FIND(report, IOReportSimpleGetIntegerValue);
}

enum { utf8 = 0x08000100 };

// References are kept as integers: a short string is a tagged value, which Go's collector must not take for a pointer.
typedef struct { uintptr_t channels, subscription; } energy_model;
typedef struct { char name[64], unit[16]; int64_t count; } energy_channel;

static void release(ref object) {
	if (object) CFRelease(object);
}

static energy_model subscribe(void) {
	ref name = CFStringCreateWithCString(NULL, "Energy Model", utf8);
	ref group = IOReportCopyChannelsInGroup(name, NULL, 0, 0, 0);
	ref channels = group ? CFDictionaryCreateMutableCopy(NULL, 0, group) : NULL;
	ref subscribed = NULL; // whose ownership is undocumented, so it is never released
	ref subscription = channels ? IOReportCreateSubscription(NULL, channels, &subscribed, 0, NULL) : NULL;
	release(group);
	release(name);
	return (energy_model){(uintptr_t)channels, (uintptr_t)subscription};
}

static void unsubscribe(energy_model model) {
	release((ref)model.subscription);
	release((ref)model.channels);
}

static void copy_text(ref string, char *text, long size) {
	if (!string || !CFStringGetCString(string, text, size, utf8)) text[0] = 0;
}

// Fills as many channels as there is room for, and returns how many there are, or -1.
static long sample_channels(energy_model model, energy_channel *channels, long room) {
	ref sample = IOReportCreateSamples((ref)model.subscription, (ref)model.channels, NULL);
	ref key = CFStringCreateWithCString(NULL, "IOReportChannels", utf8);
	ref list = sample ? CFDictionaryGetValue(sample, key) : NULL;
	long count = list ? CFArrayGetCount(list) : -1;
	for (long i = 0; i < count && i < room; i++) {
		ref channel = CFArrayGetValueAtIndex(list, i);
		copy_text(IOReportChannelGetChannelName(channel), channels[i].name, sizeof channels[i].name);
		copy_text(IOReportChannelGetUnitLabel(channel), channels[i].unit, sizeof channels[i].unit);
		channels[i].count = IOReportSimpleGetIntegerValue(channel, NULL);
	}
	release(key);
	release(sample);
	return count;
}
*/
import "C"

import (
	"errors"
	"sync"
	"unsafe"
)

var hasIOReport = sync.OnceValue(func() bool { return bool(C.find_ioreport()) })

func openIOReport() (sensor, error) {
	if !hasIOReport() {
		return sensor{}, errors.New("this macOS has no IOReport")
	}
	model := C.subscribe()
	if model.subscription == 0 {
		C.unsubscribe(model)
		return sensor{}, errors.New("IOReport has no energy model of this machine")
	}
	room := make([]C.energy_channel, max(C.sample_channels(model, nil, 0), 0))
	return ioReportSensor(func() ([]channel, error) {
		if count := C.sample_channels(model, unsafe.SliceData(room), C.long(len(room))); int(count) != len(room) {
			return nil, errors.New("it gave no whole sample")
		}
		channels := make([]channel, len(room))
		for i := range room {
			channels[i] = channel{C.GoString(&room[i].name[0]), C.GoString(&room[i].unit[0]), int64(room[i].count)}
		}
		return channels, nil
	}, func() { C.unsubscribe(model) }), nil
}
