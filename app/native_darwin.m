// native.h for Cocoa. Wails owns the application's delegate, so what it leaves out is taken from Apple events.

#import <Carbon/Carbon.h>
#import <Cocoa/Cocoa.h>

#include "native.h"

@interface SluiceEvents : NSObject
@end

@implementation SluiceEvents
- (void)reopen:(NSAppleEventDescriptor *)event reply:(NSAppleEventDescriptor *)reply {
    nativeNotify(NativeEventReopen);
}

// Wails answers this event with "cancel" before it quits, which would call off a logout.
- (void)quit:(NSAppleEventDescriptor *)event reply:(NSAppleEventDescriptor *)reply {
    nativeNotify(NativeEventQuit);
}

- (void)close:(id)sender {
    nativeNotify(NativeEventClose);
}
@end

static NSWindow *window;
static SluiceEvents *events; // its users do not retain it
static id activity;
static EventHotKeyRef hotkey;

static OSStatus on_hotkey(EventHandlerCallRef next, EventRef event, void *unused) {
    nativeNotify(NativeEventHotkey);
    return noErr;
}

void native_post(uintptr_t work) {
    dispatch_async(dispatch_get_main_queue(), ^{
        nativeRun(work);
    });
}

void native_adopt(void) {
    for (NSWindow *each in [NSApp windows]) {
        if ([[each title] isEqualToString:@"Sluice"]) {
            window = each;
        }
    }
    // Wails chooses the Regular policy, whatever Info.plist says.
    [NSApp setActivationPolicy:NSApplicationActivationPolicyAccessory];
    // This style brings the traffic lights nearest to the middle of the page's toolbar.
    [window setToolbarStyle:NSWindowToolbarStyleUnifiedCompact];
    [window setBackgroundColor:[NSColor windowBackgroundColor]];

    events = [SluiceEvents new];
    NSButton *closeButton = [window standardWindowButton:NSWindowCloseButton];
    [closeButton setTarget:events];
    [closeButton setAction:@selector(close:)];
    NSAppleEventManager *manager = [NSAppleEventManager sharedAppleEventManager];
    [manager setEventHandler:events andSelector:@selector(reopen:reply:) forEventClass:kCoreEventClass andEventID:kAEReopenApplication];
    [manager setEventHandler:events andSelector:@selector(quit:reply:) forEventClass:kCoreEventClass andEventID:kAEQuitApplication];

    EventTypeSpec pressed = {kEventClassKeyboard, kEventHotKeyPressed};
    InstallEventHandler(GetApplicationEventTarget(), on_hotkey, 1, &pressed, NULL, NULL);
}

// Cocoa's y grows upwards.
static NativeRect flipped(NSRect r) {
    return (NativeRect){(int)NSMinX(r), (int)-NSMaxY(r), (int)NSWidth(r), (int)NSHeight(r)};
}

NativeRect native_work_area(void) {
    NSScreen *screen = [NSScreen mainScreen];
    for (NSScreen *each in [NSScreen screens]) {
        if (NSMouseInRect([NSEvent mouseLocation], [each frame], NO)) {
            screen = each;
        }
    }
    return flipped([screen visibleFrame]);
}

NativeRect native_frame(void) { return flipped([window frame]); }

void native_place(NativeRect frame, bool floating) {
    [window setLevel:floating ? NSFloatingWindowLevel : NSNormalWindowLevel];
    // Neither form takes a full-screen space of its own, which an app without a Dock icon could not return to.
    [window setCollectionBehavior:NSWindowCollectionBehaviorMoveToActiveSpace |
                                  (floating ? NSWindowCollectionBehaviorFullScreenAuxiliary : NSWindowCollectionBehaviorFullScreenNone)];
    [window setFrame:NSMakeRect(frame.x, -(frame.y + frame.height), frame.width, frame.height) display:YES];
}

bool native_is_visible(void) { return [window isVisible] && ![NSApp isHidden]; }

bool native_has_focus(void) { return [NSApp isActive]; }

void native_show(void) {
    [NSApp unhide:nil];
    if ([window isMiniaturized]) {
        [window deminiaturize:nil];
    }
    [NSApp activateIgnoringOtherApps:YES];
    [window makeKeyAndOrderFront:nil];
    [window orderFrontRegardless]; // macOS may refuse the activation
}

void native_hide(void) {
    [window orderOut:nil];
    [NSApp hide:nil]; // gives the focus back to the app that had it
}

void native_stay_reachable(void) { [NSApp setActivationPolicy:NSApplicationActivationPolicyRegular]; }

void native_dismiss_dialogs(void) {
    NSWindow *sheet = [window attachedSheet];
    if (sheet) {
        [window endSheet:sheet returnCode:NSModalResponseCancel];
    }
}

void native_set_appearance(NativeAppearance appearance) {
    NSAppearanceName name = appearance == NativeDark ? NSAppearanceNameDarkAqua : NSAppearanceNameAqua;
    [NSApp setAppearance:appearance == NativeSystem ? nil : [NSAppearance appearanceNamed:name]];
}

void native_set_working(bool working) {
    NSProcessInfo *process = [NSProcessInfo processInfo];
    if (working && !activity) {
        activity = [process beginActivityWithOptions:NSActivityUserInitiatedAllowingIdleSystemSleep reason:@"Running a model"];
    } else if (!working && activity) {
        [process endActivity:activity];
        activity = nil;
    }
}

NativeHotkeyResult native_set_hotkey(uint32_t key, uint32_t modifiers) {
    EventHotKeyID name = {'Slce', 1};
    if (RegisterEventHotKey(key, modifiers, name, GetApplicationEventTarget(), 0, &hotkey) != noErr) {
        hotkey = NULL;
        return NativeHotkeyTaken;
    }
    return NativeHotkeySet;
}

void native_clear_hotkey(void) {
    if (hotkey) {
        UnregisterEventHotKey(hotkey);
        hotkey = NULL;
    }
}
