# shellcheck shell=bash
# A private Linux desktop for smoke and bench, which source this file, and ways to drive the app on it.
# `build/system-packages display` installs what it needs.

name=$(basename "$0")
screen_width=1280 screen_height=800

say() { echo "$name: $1" >&3; }

fail() {
    echo "$name: $1" >&2
    exit 1
}

# enter_desktop BIN ARGUMENT... runs the calling script again, with its own home, display and session bus, and returns
# only in that second run. There, descriptor 3 is the real output, and the rest is shown only after a failure.
enter_desktop() {
    bin=$(realpath "$1")
    if [[ -z ${DESKTOP_DIR:-} ]]; then
        local tool
        for tool in sluice sluice-app sluice-tray; do
            [[ -x $bin/$tool ]] || fail "$bin has no $tool: run make build"
        done
        for tool in xvfb-run xauth dbus-run-session openbox trayer xdotool wmctrl xclip jq curl; do
            command -v "$tool" >/dev/null || fail "$tool is missing: run build/system-packages display"
        done
        DESKTOP_DIR=$(mktemp -d)
        trap 'rm -rf "$DESKTOP_DIR"' EXIT
        unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME WAYLAND_DISPLAY HF_HOME HF_HUB_CACHE
        export DESKTOP_DIR HOME=$DESKTOP_DIR XDG_RUNTIME_DIR=$DESKTOP_DIR TMPDIR=$DESKTOP_DIR SLUICE_HOME="$DESKTOP_DIR/data folder"
        export LANG=C.UTF-8 NO_AT_BRIDGE=1 GDK_BACKEND=x11 GIO_USE_VFS=local
        xvfb-run --auto-servernum --server-args="-screen 0 ${screen_width}x${screen_height}x24" \
            dbus-run-session "$0" "$@" 3>&1 &>"$DESKTOP_DIR/log" && exit
        cat "$DESKTOP_DIR/log" >&2
        exit 1
    fi

    trap leave_desktop EXIT
    # Openbox's usual configuration takes Alt-Space for itself.
    echo '<openbox_config xmlns="http://openbox.org/3.4/rc"/>' >"$DESKTOP_DIR/openbox.xml"
    openbox --config-file "$DESKTOP_DIR/openbox.xml" &
    await "the window manager" wmctrl -m
    trayer --edge top --align left --widthtype pixel --width 100 --height 24 &
    await "the panel" xdotool search --onlyvisible --class trayer
}

leave_desktop() {
    { app_processes && jobs -p; } | xargs --no-run-if-empty kill -KILL 2>/dev/null || true
}

# await WHAT COMMAND... repeats a command until it succeeds.
await() {
    local deadline=$((SECONDS + ${patience:-60}))
    until "${@:2}" >/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for $1"
        sleep "${pause:-0.2}"
    done
}

not() { ! "$@"; }

# Processes

# start_app FLAG... gives the app a variable that nothing else has, so whatever has it is the app or descends from it.
start_app() {
    env "SLUICE_APP_OF=$DESKTOP_DIR" "${program:-$bin/sluice-app}" "$@" &
    app=$!
}

app_processes() {
    grep -lzxF "SLUICE_APP_OF=$DESKTOP_DIR" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3 || true
}

# process_of EXECUTABLE prints the id of the app's process that runs it.
process_of() {
    local pid
    for pid in $(app_processes); do
        [[ /proc/$pid/exe -ef $bin/$1 ]] && echo "$pid" && return
    done
    return 1
}

nothing_is_left() { [[ -z $(app_processes) ]]; }

await_quit() {
    await "every process to end" nothing_is_left
    wait "$app" || fail "sluice-app exited with status $?"
}

# The window

# The window manager's list leaves out hidden windows and tooltips.
is_shown() { window=$(($(wmctrl -lx | awk '$3 ~ /^sluice-app/ && $NF == "Sluice" { print $1 }'))) && ((window)); }
has_focus() { is_shown && [[ $(xdotool getactivewindow 2>/dev/null) == "$window" ]]; }

# The menu-bar item

icon_is_up() { icon=$(xdotool search --onlyvisible --class '^systray$' 2>/dev/null); }
menu_is_open() { xdotool search --onlyvisible --class '^sluice-tray$' 2>/dev/null; }

# choose KEY... clicks the icon, and picks the entry that the keys lead to. They pass over disabled entries.
choose() {
    await "the tray icon" icon_is_up
    xdotool mousemove --window "$icon" 10 10 click 1
    await "the menu" menu_is_open
    xdotool key --delay 100 "$@" Return
    await "the menu to close" not menu_is_open
}

# Chat

# history_has FILTER [JQ-OPTION...] prints what a jq filter finds in the history, and fails for false or nothing.
history_has() { "$bin/sluice" history export --format json | jq --exit-status --raw-output "${@:2}" "$1"; }

# The field is read back through the clipboard, because a page that is still starting drops keys.
field_takes() { xdotool key ctrl+a type -- "$1" && field_holds "$1"; }

field_holds() {
    xdotool key ctrl+a ctrl+c
    [[ $(timeout 2 xclip -out -selection clipboard 2>/dev/null) == "$1" ]]
}

# reply_to TEXT FILTER applies a filter to the reply to that message.
reply_to() {
    # shellcheck disable=SC2016 # the variables are jq's
    history_has '[.conversations[].messages[]] | (map(select(.content == $text)) | last.id) as $id
        | .[] | select($id and .parent == $id) | '"$2" --arg text "$1"
}

enter_sends() { xdotool key Return && reply_to "$1" .id; }

# ask TEXT sends a message from the keyboard, and waits for its reply to end.
ask() {
    await "the window to have the focus" has_focus
    await "the message field" field_takes "$1"
    await "the message to be sent" enter_sends "$1"
    pause=${reply_pause:-0.2} await "the reply" reply_to "$1" '.status != "running"'
    reply_to "$1" '.status == "finished"' >/dev/null || fail "the reply did not finish: $(reply_to "$1" .)"
}
