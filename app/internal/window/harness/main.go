// Command harness runs the window's real bindings for the browser tests, with the tests in the place of Wails.
//
//	harness SLUICE_EXECUTABLE [MACHINE]
//
// MACHINE is a Pretence in JSON, for the guard to see in place of the real machine.
//
// Each line of standard input is a call, {id, name, args}, and each line of output its {id, result} or {id, error}, or
// else an {event, data}. What the window asks of the desktop goes out as the event "desktop".
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"sluice/app/backend"
	"sluice/app/internal/window"
)

type call struct {
	ID   int
	Name string // Type.Method
	Args []json.RawMessage
}

func main() {
	d := &Desktop{out: json.NewEncoder(os.Stdout), picks: make(chan []string, 8)}
	config, machine := backend.Config{Worker: os.Args[1]}, &Machine{}
	if len(os.Args) > 2 {
		if err := json.Unmarshal([]byte(os.Args[2]), &machine.pretended); err != nil {
			log.Fatal(err)
		}
		config.Probe = machine.probe
	}
	app := window.New(window.Options{Backend: config}, d)
	defer app.Close()
	bound := map[string]reflect.Value{}
	for _, value := range append(app.Bindings(), app, d, machine) {
		bound[reflect.TypeOf(value).Elem().Name()] = reflect.ValueOf(value)
	}
	app.Start()
	for in := json.NewDecoder(os.Stdin); ; {
		var c call
		if in.Decode(&c) != nil {
			return
		}
		go func() { // as Wails does
			owner, method, _ := strings.Cut(c.Name, ".")
			if result, err := invoke(bound[owner].MethodByName(method), c.Args); err != nil {
				d.send(map[string]any{"id": c.ID, "error": err.Error()})
			} else {
				d.send(map[string]any{"id": c.ID, "result": result})
			}
		}()
	}
}

func invoke(method reflect.Value, encoded []json.RawMessage) (result any, err error) {
	args := make([]reflect.Value, len(encoded))
	for i := range args {
		arg := reflect.New(method.Type().In(i))
		if err := json.Unmarshal(encoded[i], arg.Interface()); err != nil {
			return nil, fmt.Errorf("argument %d: %w", i, err)
		}
		args[i] = arg.Elem()
	}
	for _, out := range method.Call(args) {
		if out.Type() == reflect.TypeFor[error]() {
			err, _ = out.Interface().(error)
		} else {
			result = out.Interface()
		}
	}
	return result, err
}

// Desktop reports what it is asked to do, and answers pickers with what WillPick was given.
type Desktop struct {
	sending sync.Mutex
	out     *json.Encoder
	picks   chan []string
	login   atomic.Bool
}

func (d *Desktop) send(line any) {
	d.sending.Lock()
	defer d.sending.Unlock()
	_ = d.out.Encode(line) // if the test has gone, the input ends too
}

func (d *Desktop) report(what ...any) { d.send(map[string]any{"event": "desktop", "data": what}) }

// WillPick queues the user's choice in the next picker.
func (d *Desktop) WillPick(paths []string) { d.picks <- paths }

func (d *Desktop) Emit(event, data string)    { d.send(map[string]any{"event": event, "data": data}) }
func (d *Desktop) Summarize(s window.Summary) { d.report("Summarize", s) }
func (d *Desktop) Hide()                      { d.report("Hide") }
func (d *Desktop) SetExpanded(expanded bool)  { d.report("SetExpanded", expanded) }
func (d *Desktop) SetAppearance(name string)  { d.report("SetAppearance", name) }
func (d *Desktop) OpenURL(url string)         { d.report("OpenURL", url) }
func (d *Desktop) Quit()                      { d.report("Quit") }
func (d *Desktop) StartsAtLogin() bool        { return d.login.Load() }

func (d *Desktop) PickFiles(string) ([]string, error) { return <-d.picks, nil }
func (d *Desktop) PickFolder(string) (string, error)  { return strings.Join(<-d.picks, ""), nil }

func (d *Desktop) PickSavePath(_, name string) (string, error) {
	d.report("PickSavePath", name)
	return d.PickFolder("")
}

func (d *Desktop) Copy(text string) error {
	d.report("Copy", text)
	return nil
}

func (d *Desktop) SetHotkey(keys string) error {
	d.report("SetHotkey", keys)
	return nil
}

func (d *Desktop) SetStartsAtLogin(starts bool) error {
	d.login.Store(starts)
	return nil
}
