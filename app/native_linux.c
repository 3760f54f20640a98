// native.h for GTK. Wayland lets no program place its window or hear a global key, so those two need X11.

#include <gdk/gdkx.h>
#include <gtk/gtk.h>
#include <webkit2/webkit2.h>

#include "native.h"

static GtkWindow *window;
static bool reachable;

static struct {
    KeyCode code; // 0 for none
    unsigned modifiers;
    bool held; // a held key repeats its presses
} hotkey;

// X11 tells a key pressed under Caps Lock or Num Lock from one that is not.
static const unsigned locks[] = {0, LockMask, Mod2Mask, LockMask | Mod2Mask};

static bool on_x11(void) { return GDK_IS_X11_DISPLAY(gdk_display_get_default()); }

static gboolean run_posted(gpointer work) {
    nativeRun((uintptr_t)work);
    return G_SOURCE_REMOVE;
}

void native_post(uintptr_t work) { g_idle_add(run_posted, (gpointer)work); }

static gboolean on_close(GtkWidget *widget, GdkEvent *event, gpointer unused) {
    nativeNotify(NativeEventClose);
    return TRUE;
}

static gboolean on_key(GtkWidget *widget, GdkEventKey *key, gpointer unused) {
    if ((key->state & gtk_accelerator_get_default_mod_mask()) != GDK_CONTROL_MASK || gdk_keyval_to_lower(key->keyval) != GDK_KEY_q) {
        return FALSE;
    }
    nativeNotify(NativeEventQuit);
    return TRUE;
}

static GdkFilterReturn on_root_event(GdkXEvent *raw, GdkEvent *event, gpointer unused) {
    XEvent *x = raw;
    if ((x->type != KeyPress && x->type != KeyRelease) || x->xkey.keycode != hotkey.code) {
        return GDK_FILTER_CONTINUE;
    }
    if (x->type == KeyPress && !hotkey.held) {
        nativeNotify(NativeEventHotkey);
    }
    hotkey.held = x->type == KeyPress;
    return GDK_FILTER_REMOVE;
}

// A shortage of memory can kill the page's process, which WebKitGTK does not start again.
static void keep_page_alive(GtkWidget *widget, gpointer unused) {
    if (WEBKIT_IS_WEB_VIEW(widget)) {
        g_signal_connect(widget, "web-process-terminated", G_CALLBACK(webkit_web_view_reload), NULL);
    } else if (GTK_IS_CONTAINER(widget)) {
        gtk_container_foreach(GTK_CONTAINER(widget), keep_page_alive, NULL);
    }
}

void native_adopt(void) {
    GList *windows = gtk_window_list_toplevels();
    for (GList *each = windows; each; each = each->next) {
        if (g_strcmp0(gtk_window_get_title(each->data), "Sluice") == 0) {
            window = each->data;
        }
    }
    g_list_free(windows);
    keep_page_alive(GTK_WIDGET(window), NULL);

    // This is the handler that Wails connects for HideWindowOnClose.
    g_signal_handlers_disconnect_by_func(window, gtk_widget_hide_on_delete, NULL);
    g_signal_connect(window, "delete-event", G_CALLBACK(on_close), NULL);
    g_signal_connect(window, "key-press-event", G_CALLBACK(on_key), NULL);
    // A blinking caret costs WebKitGTK a hundredth of a core for ever, and more with blinking switched off.
    g_object_set(gtk_settings_get_default(), "gtk-cursor-blink-time", 24 * 60 * 60 * 1000, NULL);
    if (on_x11()) {
        gdk_window_add_filter(gdk_get_default_root_window(), on_root_event, NULL);
    }
}

NativeRect native_work_area(void) {
    GdkDisplay *display = gdk_display_get_default();
    int x, y;
    gdk_device_get_position(gdk_seat_get_pointer(gdk_display_get_default_seat(display)), NULL, &x, &y);
    GdkRectangle area;
    gdk_monitor_get_workarea(gdk_display_get_monitor_at_point(display, x, y), &area);
    return (NativeRect){area.x, area.y, area.width, area.height};
}

NativeRect native_frame(void) {
    NativeRect frame;
    gtk_window_get_position(window, &frame.x, &frame.y);
    gtk_window_get_size(window, &frame.width, &frame.height);
    return frame;
}

void native_place(NativeRect frame, bool floating) {
    if (floating) {
        gtk_window_unmaximize(window);
    }
    gtk_window_set_keep_above(window, floating);
    gtk_window_set_skip_taskbar_hint(window, floating && !reachable);
    gtk_window_resize(window, frame.width, frame.height);
    gtk_window_move(window, frame.x, frame.y);
    gdk_window_move(gtk_widget_get_window(GTK_WIDGET(window)), frame.x, frame.y); // GTK's move is lost on a hidden window
}

bool native_is_visible(void) { return gtk_widget_get_visible(GTK_WIDGET(window)); }

bool native_has_focus(void) {
    if (!on_x11()) {
        return gtk_window_is_active(window);
    }
    // GTK counts the window inactive while the hotkey is down.
    Window focus;
    int revert;
    XGetInputFocus(gdk_x11_get_default_xdisplay(), &focus, &revert);
    return focus != GDK_ROOT_WINDOW() && gdk_x11_window_lookup_for_display(gdk_display_get_default(), focus);
}

void native_show(void) {
    // A window manager gives the focus only to a request that is newer than the user's last input.
    GdkWindow *surface = gtk_widget_get_window(GTK_WIDGET(window));
    guint32 now = on_x11() ? gdk_x11_get_server_time(surface) : GDK_CURRENT_TIME;
    gtk_widget_show(GTK_WIDGET(window));
    gtk_window_present_with_time(window, now);
}

void native_hide(void) {
    if (reachable) {
        gtk_window_iconify(window);
    } else {
        gtk_widget_hide(GTK_WIDGET(window));
    }
}

void native_stay_reachable(void) {
    reachable = true;
    gtk_window_set_skip_taskbar_hint(window, FALSE);
}

void native_dismiss_dialogs(void) {
    GList *windows = gtk_window_list_toplevels();
    for (GList *each = windows; each; each = each->next) {
        if (GTK_IS_DIALOG(each->data)) {
            gtk_dialog_response(each->data, GTK_RESPONSE_CANCEL);
        }
    }
    g_list_free(windows);
}

void native_set_appearance(NativeAppearance appearance) {
    const char *property = "gtk-application-prefer-dark-theme"; // WebKit's prefers-color-scheme follows it
    if (appearance == NativeSystem) {
        gtk_settings_reset_property(gtk_settings_get_default(), property);
    } else {
        g_object_set(gtk_settings_get_default(), property, appearance == NativeDark, NULL);
    }
}

void native_set_working(bool working) {} // Linux slows no hidden program

NativeHotkeyResult native_set_hotkey(uint32_t key, uint32_t modifiers) {
    if (!on_x11()) {
        return NativeHotkeyUnsupported;
    }
    Display *x = gdk_x11_get_default_xdisplay();
    hotkey.code = XKeysymToKeycode(x, key);
    hotkey.modifiers = modifiers;
    if (!hotkey.code) { // which XGrabKey would read as every key
        return NativeHotkeyTaken;
    }
    gdk_x11_display_error_trap_push(gdk_display_get_default());
    for (size_t i = 0; i < G_N_ELEMENTS(locks); i++) {
        XGrabKey(x, hotkey.code, modifiers | locks[i], GDK_ROOT_WINDOW(), False, GrabModeAsync, GrabModeAsync);
    }
    if (gdk_x11_display_error_trap_pop(gdk_display_get_default())) {
        native_clear_hotkey();
        return NativeHotkeyTaken;
    }
    return NativeHotkeySet;
}

void native_clear_hotkey(void) {
    for (size_t i = 0; hotkey.code && i < G_N_ELEMENTS(locks); i++) {
        XUngrabKey(gdk_x11_get_default_xdisplay(), hotkey.code, hotkey.modifiers | locks[i], GDK_ROOT_WINDOW());
    }
    hotkey.code = 0;
    hotkey.held = false;
}
