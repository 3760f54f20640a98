package main

// Wails' file dialogs use UTType, and only its own build command links that framework.

// #cgo darwin CFLAGS: -x objective-c -fobjc-arc
// #cgo darwin LDFLAGS: -framework Cocoa -framework Carbon -framework UniformTypeIdentifiers
// #cgo linux pkg-config: gtk+-3.0 webkit2gtk-4.1 x11
// #include "native.h"
import "C"

import (
	"errors"
	"runtime"
	"runtime/cgo"

	"sluice/app/internal/hotkey"
)

// native is native.h in Go's types. Only post may be called off the main thread.
type native struct{}

//export nativeRun
func nativeRun(work C.uintptr_t) {
	handle := cgo.Handle(work)
	defer handle.Delete()
	handle.Value().(func())()
}

// notify receives the desktop's events on the main thread.
var notify func(event)

//export nativeNotify
func nativeNotify(e C.NativeEvent) {
	notify(map[C.NativeEvent]event{
		C.NativeEventHotkey: eventHotkey, C.NativeEventReopen: eventReopen,
		C.NativeEventClose: eventClose, C.NativeEventQuit: eventQuit,
	}[e])
}

func (native) post(work func()) { C.native_post(C.uintptr_t(cgo.NewHandle(work))) }

func (native) adopt(handle func(event)) {
	notify = handle
	C.native_adopt()
}

func fromNative(r C.NativeRect) rect { return rect{int(r.x), int(r.y), int(r.width), int(r.height)} }

func (native) place(r rect, floating bool) {
	C.native_place(C.NativeRect{x: C.int(r.x), y: C.int(r.y), width: C.int(r.width), height: C.int(r.height)}, C.bool(floating))
}

func (native) workArea() rect          { return fromNative(C.native_work_area()) }
func (native) frame() rect             { return fromNative(C.native_frame()) }
func (native) isVisible() bool         { return bool(C.native_is_visible()) }
func (native) hasFocus() bool          { return bool(C.native_has_focus()) }
func (native) show()                   { C.native_show() }
func (native) hide()                   { C.native_hide() }
func (native) stayReachable()          { C.native_stay_reachable() }
func (native) dismissDialogs()         { C.native_dismiss_dialogs() }
func (native) setWorking(working bool) { C.native_set_working(C.bool(working)) }
func (native) clearHotkey()            { C.native_clear_hotkey() }

func (native) setAppearance(name string) {
	C.native_set_appearance(map[string]C.NativeAppearance{"light": C.NativeLight, "dark": C.NativeDark}[name])
}

func (native) setHotkey(keys hotkey.Hotkey) error {
	code := keys.X11
	if runtime.GOOS == "darwin" {
		code = keys.Carbon
	}
	switch C.native_set_hotkey(C.uint32_t(code.Key), C.uint32_t(code.Modifiers)) {
	case C.NativeHotkeyTaken:
		return errors.New("it is in use elsewhere, or not on this keyboard: choose another")
	case C.NativeHotkeyUnsupported:
		return errors.New("this desktop keeps shortcuts to itself: in its keyboard settings, bind one to the command sluice-app")
	}
	return nil
}
