// What the shell needs of a desktop and Wails does not offer. native_darwin.m and native_linux.c each define all of it.
// Only native_post may be called off the main thread.

#include <stdbool.h>
#include <stdint.h>

// In points, with y growing downwards.
typedef struct {
    int x, y, width, height;
} NativeRect;

typedef enum { NativeSystem, NativeLight, NativeDark } NativeAppearance;
typedef enum { NativeHotkeySet, NativeHotkeyTaken, NativeHotkeyUnsupported } NativeHotkeyResult;
typedef enum { NativeEventHotkey, NativeEventReopen, NativeEventClose, NativeEventQuit } NativeEvent;

// Defined in native.go.
void nativeRun(uintptr_t work);
void nativeNotify(NativeEvent event);

// Has the main thread call nativeRun.
void native_post(uintptr_t work);
// Finds the window that Wails made, and begins to notify. It comes before everything below.
void native_adopt(void);

// The screen with the pointer, less its bars.
NativeRect native_work_area(void);
NativeRect native_frame(void);
void native_place(NativeRect frame, bool floating);

bool native_is_visible(void);
bool native_has_focus(void);
void native_show(void);
void native_hide(void);
// Puts the app in the Dock or task bar for good, hidden or not.
void native_stay_reachable(void);
// Cancels any open picker, which would hold up a quit.
void native_dismiss_dialogs(void);

void native_set_appearance(NativeAppearance appearance);
// Keeps the system from slowing a hidden app that is at work.
void native_set_working(bool working);

// Takes the platform's codes (package hotkey). No hotkey may be set at the time.
NativeHotkeyResult native_set_hotkey(uint32_t key, uint32_t modifiers);
void native_clear_hotkey(void);
