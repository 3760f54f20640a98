// Package hotkey reads a hotkey such as "alt+space" into the numbers that Carbon and X11 know it by.
package hotkey

import (
	"fmt"
	"strconv"
	"strings"
)

// Code is a key with its modifiers, in one system's terms.
type Code struct{ Key, Modifiers uint32 }

// Hotkey is one combination. For Carbon the key is a virtual key code, which names a place on a US keyboard, and for
// X11 it is a keysym.
type Hotkey struct{ Carbon, X11 Code }

type numbers struct{ carbon, x11 uint32 }

var modifiers = map[string]numbers{
	"shift": {1 << 9, 1 << 0},
	"ctrl":  {1 << 12, 1 << 2},
	"alt":   {1 << 11, 1 << 3},
	"cmd":   {1 << 8, 1 << 6}, // Super
}

// carbonCharacters has each letter and digit at its virtual key code, and "_" for other keys.
const carbonCharacters = "asdfhgzxcv_bqweryt123465_97_80_ou_ip_lj_k____nm"

var carbonFunctionKeys = []uint32{122, 120, 99, 118, 96, 97, 98, 100, 101, 109, 103, 111}

const x11F1 = 0xffbe

// namedKeys go by the names of a web page's KeyboardEvent.code.
var namedKeys = map[string]numbers{
	"space": {49, ' '}, "enter": {36, 0xff0d}, "tab": {48, 0xff09},
	"arrowleft": {123, 0xff51}, "arrowup": {126, 0xff52}, "arrowright": {124, 0xff53}, "arrowdown": {125, 0xff54},
	"backquote": {50, '`'}, "minus": {27, '-'}, "equal": {24, '='}, "bracketleft": {33, '['}, "bracketright": {30, ']'},
	"backslash": {42, '\\'}, "semicolon": {41, ';'}, "quote": {39, '\''}, "comma": {43, ','}, "period": {47, '.'}, "slash": {44, '/'},
}

// Parse reads modifiers and a key, joined by "+". It refuses what would take a key away from ordinary typing.
func Parse(text string) (Hotkey, error) {
	parts := strings.Split(strings.ToLower(text), "+")
	var held numbers
	for _, part := range parts[:len(parts)-1] {
		modifier, known := modifiers[strings.TrimSpace(part)]
		if !known {
			return Hotkey{}, fmt.Errorf("%q is not a hotkey: join ctrl, alt, shift or cmd to one key, as in alt+space", text)
		}
		held = numbers{held.carbon | modifier.carbon, held.x11 | modifier.x11}
	}

	name := strings.TrimSpace(parts[len(parts)-1])
	key, types := typingKey(name)
	if !types {
		digits, isFunction := strings.CutPrefix(name, "f")
		n, _ := strconv.Atoi(digits)
		if !isFunction || n < 1 || n > len(carbonFunctionKeys) {
			return Hotkey{}, fmt.Errorf("%q is not a hotkey: end it with a letter, digit, punctuation or arrow key, space, enter, tab or F1 to F12", text)
		}
		key = numbers{carbonFunctionKeys[n-1], x11F1 + uint32(n-1)}
	} else if held.x11&^modifiers["shift"].x11 == 0 {
		return Hotkey{}, fmt.Errorf("%q would get in the way of typing: add ctrl, alt or cmd", text)
	}
	return Hotkey{Carbon: Code{key.carbon, held.carbon}, X11: Code{key.x11, held.x11}}, nil
}

func typingKey(name string) (numbers, bool) {
	if at := strings.Index(carbonCharacters, name); len(name) == 1 && name != "_" && at >= 0 {
		return numbers{uint32(at), uint32(name[0])}, true
	}
	key, known := namedKeys[name]
	return key, known
}
