package main

import "sluice/app/internal/hotkey"

// system is the desktop, as native.h describes it.
type system interface {
	post(work func())
	adopt(handle func(event))
	workArea() rect
	frame() rect
	place(frame rect, floating bool)
	isVisible() bool
	hasFocus() bool
	show()
	hide()
	stayReachable()
	dismissDialogs()
	setAppearance(name string)
	setWorking(working bool)
	setHotkey(hotkey.Hotkey) error
	clearHotkey()
}

// event is something that the user did outside the page.
type event int

const (
	eventHotkey event = iota
	eventReopen       // from Finder
	eventClose
	eventQuit
)

type rect struct{ x, y, width, height int }

// Sizes in points.
const (
	panelWidth, panelHeight = 420, 620
	fullWidth, fullHeight   = 1000, 700
	margin                  = 8 // between the window and the edges of the work area
)

// panel is the window in its two forms: floating under the menu bar, or expanded into an ordinary one. It belongs to
// the main thread.
type panel struct {
	system system
	quit   func()

	expanded      bool
	compact, full rect // as the user left each form; only the size of compact counts
	withoutTray   bool
}

func newPanel(system system, quit func()) *panel {
	return &panel{system: system, quit: quit, compact: rect{width: panelWidth, height: panelHeight}}
}

func (p *panel) handle(e event) {
	switch {
	case e == eventQuit, e == eventClose && p.withoutTray:
		p.quit()
	case e == eventClose, e == eventHotkey && p.system.isVisible() && p.system.hasFocus():
		p.hide()
	default:
		p.show()
	}
}

func (p *panel) show() {
	if !p.system.isVisible() {
		p.place()
	}
	p.system.show()
}

func (p *panel) hide() {
	p.remember()
	p.system.hide()
}

func (p *panel) setExpanded(expanded bool) {
	if expanded != p.expanded {
		p.remember()
		p.expanded = expanded
		p.place()
	}
}

// loseTray makes this an ordinary app, which shows in the Dock or task bar and quits when it is closed.
func (p *panel) loseTray() {
	p.withoutTray = true
	p.system.stayReachable()
	p.show()
}

func (p *panel) remember() {
	switch {
	case !p.system.isVisible():
	case p.expanded:
		p.full = p.system.frame()
	default:
		p.compact = p.system.frame()
	}
}

// place follows the pointer from screen to screen, so a window never comes back on one that has been unplugged.
func (p *panel) place() {
	area := p.system.workArea()
	if !p.expanded {
		frame := area.fit(p.compact)
		frame.x, frame.y = area.x+area.width-frame.width-margin, area.y+margin
		p.system.place(frame, true)
		return
	}
	if p.full.width == 0 {
		p.full = area.fit(rect{width: fullWidth, height: fullHeight})
	} else if !area.holdsMiddleOf(p.full) {
		p.full = area.fit(p.full)
	}
	p.system.place(p.full, false)
}

// fit returns a rectangle of r's size, or as near as there is room for, in the middle of the area.
func (area rect) fit(r rect) rect {
	width, height := min(r.width, area.width-2*margin), min(r.height, area.height-2*margin)
	return rect{area.x + (area.width-width)/2, area.y + (area.height-height)/2, width, height}
}

func (area rect) holdsMiddleOf(r rect) bool {
	x, y := r.x+r.width/2-area.x, r.y+r.height/2-area.y
	return x >= 0 && x < area.width && y >= 0 && y < area.height
}
