package main

import "testing"

// screen is a desktop with one window.
type screen struct {
	system
	area, window                          rect
	floating, visible, focused, reachable bool
}

func (s *screen) workArea() rect              { return s.area }
func (s *screen) frame() rect                 { return s.window }
func (s *screen) place(r rect, floating bool) { s.window, s.floating = r, floating }
func (s *screen) isVisible() bool             { return s.visible }
func (s *screen) hasFocus() bool              { return s.focused }
func (s *screen) show()                       { s.visible, s.focused = true, true }
func (s *screen) hide()                       { s.visible, s.focused = false, false }
func (s *screen) stayReachable()              { s.reachable = true }

func TestPlacement(t *testing.T) {
	laptop, small := rect{0, 25, 1440, 875}, rect{-800, -100, 800, 600}
	s := &screen{area: laptop}
	p := newPanel(s, nil)
	expect := func(what string, want rect, floating bool) {
		t.Helper()
		if s.window != want || s.floating != floating {
			t.Errorf("%s: at %v, floating %t; want %v", what, s.window, s.floating, want)
		}
	}
	reopenOn := func(area rect) {
		p.hide()
		s.area = area
		p.show()
	}

	p.show()
	expect("the panel", rect{1012, 33, 420, 620}, true)
	s.window = rect{300, 300, 500, 620}
	p.show()
	expect("dragged, and shown again", rect{300, 300, 500, 620}, true)
	reopenOn(small)
	expect("on a small screen", rect{-508, -92, 500, 584}, true)

	reopenOn(laptop)
	p.setExpanded(true)
	expect("expanded", rect{220, 112, 1000, 700}, false)
	s.window = rect{10, 40, 900, 500}
	reopenOn(laptop)
	expect("moved, and reopened", rect{10, 40, 900, 500}, false)
	reopenOn(small)
	expect("with its screen gone", rect{-792, -50, 784, 500}, false)
	p.setExpanded(false)
	expect("the panel again", rect{-508, -92, 500, 584}, true)
}

func TestTheHotkeyHidesOnlyAWindowThatHasTheFocus(t *testing.T) {
	s := &screen{}
	p := newPanel(s, nil)
	p.handle(eventHotkey)
	s.focused = false
	if p.handle(eventHotkey); !s.visible || !s.focused {
		t.Errorf("behind another window: %+v", s)
	}
	if p.handle(eventHotkey); s.visible {
		t.Error("it is still visible")
	}
}

func TestClosingQuitsOnlyWithoutATray(t *testing.T) {
	s, quit := &screen{}, false
	p := newPanel(s, func() { quit = true })
	p.handle(eventReopen)
	if p.handle(eventClose); s.visible || quit {
		t.Errorf("with a tray: visible %t, quit %t", s.visible, quit)
	}
	if p.loseTray(); !s.visible || !s.reachable {
		t.Errorf("the window cannot be reached: %+v", s)
	}
	if p.handle(eventClose); !quit {
		t.Error("closing did not quit")
	}
}
