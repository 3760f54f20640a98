// Package wire is what the backend and its worker process say to each other: one JSON value after another, with
// a request's texts beside it.
//
// Commands go to the worker's standard input, and events come back on descriptor 3, where no native library prints.
// Every command but Cancel and Order is answered by any number of events that follow its work and then one Done or
// Error. Those two may be sent at any time, and a Standing may come at any time. The worker exits when its input ends, so
// it never outlives its parent. Both ends are always of one build.
package wire

import (
	"encoding/json"
	"time"

	"sluice/app/backend/internal/split"
	"sluice/app/backend/internal/tuning"
	"sluice/engine/generate"
	"sluice/storage"
)

// Argument is what makes the sluice executable a worker.
const Argument = "worker"

// EventDescriptor is the worker's file descriptor for events.
const EventDescriptor = 3

// Command has exactly one field set, but for Suspend.
type Command struct {
	Cancel    bool              `json:",omitempty"` // the command in progress, if there is one
	Suspend   bool              `json:",omitempty"` // beside Cancel, if its cause is generate.ErrSuspended
	Order     *Order            `json:",omitempty"`
	Probe     bool              `json:",omitempty"` // gives a Machine
	SelfCheck *MLXMode          `json:",omitempty"`
	Import    *Import           `json:",omitempty"` // gives a storage.ImportResult
	Load      *Load             `json:",omitempty"` // gives a Loaded; at most once for a worker
	Expect    *Expect           `json:",omitempty"`
	Generate  *generate.Request `json:",omitempty"` // gives a Generated
	Count     *Count            `json:",omitempty"` // gives a number of tokens
	Score     *Score            `json:",omitempty"` // gives a list of log-probabilities for each token
	Thinking  *Pack             `json:",omitempty"` // gives its thinking choices
	Ping      bool              `json:",omitempty"` // gives a Loaded, or nil if the model can no longer read its pack
	Save      bool              `json:",omitempty"` // finishes saving prefixes, and gives a Saved
	Measure   *Measure          `json:",omitempty"` // gives a Preview
	Tune      *Tune             `json:",omitempty"` // gives a tuning.Result
	Follow    bool              `json:",omitempty"` // runs a split's later layers until it ends
	Discover  bool              `json:",omitempty"` // gives a list of storage.Found
}

// Event has exactly one field set, but for those that go beside Error.
type Event struct {
	Text      string               `json:",omitempty"`
	Reasoning string               `json:",omitempty"`
	ToolCall  *generate.ToolCall   `json:",omitempty"`
	Progress  *generate.Progress   `json:",omitempty"`
	Start     *generate.Start      `json:",omitempty"`
	Token     *generate.Token      `json:",omitempty"`
	Standing  *Standing            `json:",omitempty"`
	Done      json.RawMessage      `json:",omitempty"`
	Error     string               `json:",omitempty"`
	Full      *generate.FullError  `json:",omitempty"` // beside Error, if that is what it is
	Field     *generate.FieldError `json:",omitempty"` // likewise
	NoRoom    bool                 `json:",omitempty"` // beside Error, if that is a NoRoomError
}

// NoRoomError refuses a load that the budget or the guard's limit does not hold.
type NoRoomError string

func (e NoRoomError) Error() string { return string(e) }

// Machine is what the native libraries say of this machine.
type Machine struct {
	Kernels       string   `json:"cpu_kernels"`
	Architectures []string `json:"architectures"`
	MLXVersion    string   `json:"mlx_version,omitempty"`
	MLXDevice     string   `json:"mlx_device,omitempty"`  // "metal", "cuda" or "cpu"
	MLXBinding    string   `json:"mlx_binding,omitempty"` // "system" or "bridge"
	MLXProblem    string   `json:"mlx_problem,omitempty"` // why MLX cannot be used
}

// MLXMode says which of MLX's fast paths are off.
type MLXMode struct {
	NoCompile bool `json:"no_compile"`
	CopySlots bool `json:"copy_slots"`
	NoLazy    bool `json:"no_lazy"`
}

// Import asks for a model to be imported and tried.
type Import struct {
	Library, Source, Name, Quantize string
	Chosen, ResumeFolder            bool // as in storage
	Threads                         int
	Keep                            float64
	Access                          storage.Access
}

// Load asks for a model to be loaded.
type Load struct {
	Library, Name string
	Title         string   // the name that the user knows it by
	Lock          string   // the file whose holder may have a model in memory
	Holder        string   // how to describe this one to others
	MLX           *MLXMode // nil for the CPU backend
	Allowance     Allowance
	Scarcity      string // why the limit is below the budget, and the remedy, for a refusal
	Home          string // the data folder
	Build         string // changes with whatever could change a state's bits
	PrefixCap     int64  // 0 for no store
	Sink, Window  int
	CountParent   bool  // whether the parent process is under the budget
	ParentSpare   int64 // what it may then grow by at any time
	Slots         int
	Threads       int
	Policy        string
	Predictor     string
	Stacked       string        // the path of a stacked copy of the experts, to read in place of the pack's
	Tuned         *tuning.Tuned // nil if it is untuned

	Remote storage.RemoteOptions // for a remote pack
	Split  *Split                // nil to load the whole model
}

// Split is a machine's place among those that share a model's layers.
type Split struct {
	Hosts split.Hosts
	Rank  int
}

// Range is the layers that one machine of a split runs, counted from 0.
type Range struct {
	Host       string `json:"host"`
	FirstLayer int    `json:"first_layer"`
	EndLayer   int    `json:"end_layer"` // the one after its last
}

// Tune asks for the loaded model's choices to be timed.
type Tune struct{ Inexact bool }

// Measure asks what a load would take: of a pack, or of what an import would make.
type Measure struct {
	Load
	Import *Import
}

// Fit says what a model takes of a budget once it has loaded, in bytes. The share of its experts that is resident is
// (budget - FixedBytes) / ExpertBytes, up to 1.
type Fit struct {
	LeastBudget int64 `json:"least_budget"`
	FixedBytes  int64 `json:"fixed_bytes"`
	ExpertBytes int64 `json:"expert_bytes"` // 0 for a dense model
}

// Preview describes a model before it is imported.
type Preview struct {
	Name             string `json:"name"`
	Source           string `json:"source"`
	ModelType        string `json:"model_type"`
	Parameters       int64  `json:"parameters"`
	ActiveParameters int64  `json:"active_parameters"` // that one token uses
	Quantization     string `json:"quantization"`      // of the pack, in words
	Quantized        bool   `json:"quantized"`         // the source is, so there is no choice
	ContextTokens    int    `json:"context_tokens"`

	Folder        string `json:"folder"`       // of the library, that it would go to
	Bytes         int64  `json:"bytes"`        // of the pack, on this disk
	RemoteBytes   int64  `json:"remote_bytes"` // of experts that stay on a server
	DownloadBytes int64  `json:"download_bytes"`
	FreeBytes     *int64 `json:"free_bytes"` // in Folder; nil if it is not known
	NameTaken     bool   `json:"name_taken"`

	Fit   Fit      `json:"fit"`
	Notes []string `json:"notes"` // sentences for the user
}

// Allowance is an engine.Allowance.
type Allowance struct {
	Budget, Limit int64
	Unload        bool
}

// Order is obeyed at once, whatever the worker is doing. It has exactly one field set.
type Order struct {
	Allow     *Allowance `json:",omitempty"`
	PrefixCap *int64     `json:",omitempty"` // 0 for no store
	Forget    string     `json:",omitempty"` // a conversation's states
	ForgetAll bool       `json:",omitempty"` // those in memory
}

// Standing is an engine.Status, and a little more. The sizes are bytes.
type Standing struct {
	Paused, Unloaded   bool // at most one
	Most, Least        int64
	Dense, Experts, KV int64
	States             int64
	Runtime            int64 // the worker's footprint before any weight was loaded
	BudgetTokens       int   // 0 while it loads

	Slots, AllSlots int
	Resident        [][]byte
	LayerExperts    []int
	Choices, Misses int64

	Saved       int64
	SaveProblem string

	Tiers        storage.Tiers
	Sources      []storage.SourceStatus
	CacheProblem string // why the latest remote expert could not be kept on disk
}

// ResidentShare returns the share of the experts that have a slot, or nil for a dense model.
func (s *Standing) ResidentShare() *float64 {
	if s.AllSlots == 0 {
		return nil
	}
	return new(float64(s.Slots) / float64(s.AllSlots))
}

// Saved is what saving prefixes has taken since the last Save.
type Saved struct {
	Bytes           int64
	Time            time.Duration
	PeakMemoryBytes *int64 // of Sluice's processes since they started; nil if it cannot be measured
}

// Expect asks the loaded model to make room for a text, before any process takes memory for it.
type Expect struct {
	TextBytes int
	Storing   bool  // the parent is about to put it in the history
	Outside   int64 // or to take this much for some other reason
}

// Pack names a model in a library.
type Pack struct{ Library, Name string }

// Count asks how many tokens a request has. A worker with a model loaded counts with that one.
type Count struct {
	Library, Name string
	Request       generate.Request
}

// Score asks the loaded model what it thinks of each token of a given reply.
type Score struct {
	Request generate.Request
	Reply   []int32
}

// Loaded describes the loaded model.
type Loaded struct {
	Name          string   `json:"name"`
	Backend       string   `json:"backend"`
	Budget        int64    `json:"budget"`
	ContextTokens int      `json:"context_tokens"`
	BudgetTokens  int      `json:"budget_tokens"`  // the longest context that the budget holds, at most ContextTokens
	ResidentShare *float64 `json:"resident_share"` // of the experts; nil for a dense model
	Notes         []string `json:"notes"`          // sentences for the user

	Tuned   *tuning.Tuned `json:"tuned"`   // nil if it is untuned, and empty if the defaults won
	Threads int           `json:"threads"` // of the CPU backend; 0 on MLX

	Split []Range `json:"split,omitempty"` // each machine's layers, if there are several

	Sink   int  `json:"sink"`
	Window int  `json:"window"` // 0 unless the KV is bounded
	Lossy  bool `json:"lossy"`  // the model forgets what is between the sink and the window

	Thinking []generate.Thinking `json:"thinking"` // the choices that it allows beside its default
}

// Generated is a reply, and the model after it.
type Generated struct {
	Result *generate.Result
	Loaded *Loaded
}
