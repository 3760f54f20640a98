package window

// Desktop is what the window needs of the machine that shows it. Its methods may be called from any goroutine.
type Desktop interface {
	// Emit sends an event to the page. The data is ASCII, and needs no further quoting.
	Emit(event, data string)
	// Summarize updates the menu-bar item.
	Summarize(Summary)

	Hide()
	// SetExpanded turns the panel under the menu bar into a full window, or back.
	SetExpanded(bool)
	// SetAppearance takes "system", "light" or "dark".
	SetAppearance(string)

	// The pickers return nothing if the user cancels.
	PickFiles(title string) ([]string, error)
	PickFolder(title string) (string, error)
	PickSavePath(title, suggestedName string) (string, error)
	// OpenURL is given only web and mail addresses.
	OpenURL(url string)
	Copy(text string) error

	// SetHotkey takes modifiers (ctrl, alt, shift, cmd) and a key, such as "alt+space"; "" removes the hotkey.
	SetHotkey(keys string) error
	StartsAtLogin() bool
	SetStartsAtLogin(bool) error
	Quit()
}

// Summary is what the menu-bar item shows.
type Summary struct {
	Working       bool // loading, replying, importing or measuring
	Serving       bool // the work is for a client of the API
	ShortOfMemory bool
	Guard         string // a state of backend.GuardStatus
	Loaded        string // the model in memory, if any
	LoadedBytes   int64
	Resting       string   // the model that was unloaded unasked
	Models        []string // that can be loaded
}

// View is a place in the page that can be asked for from outside it.
type View string

// The views.
const (
	ViewChat     View = "chat"
	ViewNewChat  View = "new-chat"
	ViewImport   View = "import"
	ViewMemory   View = "memory"
	ViewSettings View = "settings"
)
