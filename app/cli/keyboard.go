package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"sluice/engine/generate"
)

const (
	ctrlC, escape        = '\x03', '\x1b'
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
)

// The editor holds a message as one line. Noncharacters stand in for what it would act on, drop or miscount.
var (
	toStandIns   = strings.NewReplacer("\n", "\ufde0", "\t", "\ufde1", "\x1b", "\ufde2", "\ufffd", "\ufde3")
	fromStandIns = strings.NewReplacer("\ufde0", "\n", "\ufde1", "\t", "\ufde2", "\x1b", "\ufde3", "\ufffd")
	showStandIns = strings.NewReplacer("\ufde0", "↵", "\ufde1", " ", "\ufde2", "␛", "\ufde3", "\ufffd")
)

// keyboard stands between a terminal and its line editor, which by itself cuts typed text at 4,096 characters, ends a
// line within a paste, and quits at Ctrl-C. So all text reaches the editor as pasted, and Ctrl-C as Enter.
type keyboard struct {
	keys    *bufio.Reader
	history term.History

	pasting, afterReturn bool // of the terminal's input
	pending              bytes.Buffer
	inText               bool // the editor has had a pasteStart, and no pasteEnd

	textBytes   int // of this message
	interrupted bool
}

// openKeyboard sets the terminal so that what is typed or pasted during a reply waits, whole, for the next prompt.
func openKeyboard(input io.Reader) (k *keyboard, restore func(), err error) {
	original, err := unix.IoctlGetTermios(unix.Stdin, getTermios)
	if err != nil {
		return nil, nil, err
	}
	waiting := *original
	waiting.Lflag &^= unix.ICANON | unix.ECHO
	waiting.Iflag &^= unix.ICRNL
	if err := unix.IoctlSetTermios(unix.Stdin, setTermios, &waiting); err != nil {
		return nil, nil, err
	}
	k = &keyboard{keys: bufio.NewReader(input)}
	editor := term.NewTerminal(k, "")
	k.history = editor.History
	return k, func() {
		editor.SetBracketedPasteMode(false)
		_ = unix.IoctlSetTermios(unix.Stdin, setTermios, original) // nothing more can be done for a terminal that refuses
	}, nil
}

// message reads the next message, or io.EOF. It is empty if it was given up.
func (k *keyboard) message() (string, error) {
	waiting, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(unix.Stdin, waiting) }()
	editor := term.NewTerminal(k, "> ") // a new one, as it keeps the buffer of its longest line
	editor.History = k.history
	editor.SetBracketedPasteMode(true)
	if width, height, err := term.GetSize(unix.Stdin); err == nil && width > 0 {
		_ = editor.SetSize(width, height) // which draws nothing on an empty line
	}

	k.textBytes, k.interrupted = 0, false
	line, err := editor.ReadLine()
	switch {
	case k.interrupted && line == "":
		return "", io.EOF
	case k.interrupted:
		return "", nil
	case k.textBytes > generate.MaxTextBytes:
		printNotes(fmt.Sprintf("sluice: the message is larger than the limit of %s: send a part of it\r", size(generate.MaxTextBytes)))
		return "", nil
	}
	return strings.TrimRight(fromStandIns.Replace(line), "\n"), err
}

func (*keyboard) Write(drawn []byte) (int, error) {
	_, err := os.Stderr.WriteString(showStandIns.Replace(string(drawn)))
	return len(drawn), err
}

// Read gives the editor a run of text or one other key, so that it never holds a part of the next message.
func (k *keyboard) Read(buffer []byte) (int, error) {
	for k.pending.Len() == 0 || k.inText && k.keys.Buffered() > 0 && k.pending.Len() < len(buffer) {
		key, _, err := k.keys.ReadRune()
		if err == nil {
			err = k.translate(key)
		}
		if err != nil {
			return 0, err
		}
	}
	return k.pending.Read(buffer)
}

func (k *keyboard) translate(key rune) error {
	afterReturn := k.afterReturn
	k.afterReturn = key == '\r'
	switch {
	case key == '\n' && afterReturn:
	case key == escape && k.pasting && k.skip(pasteEnd[1:]):
		k.pasting = false
	case key == '\r' && k.pasting:
		k.addText('\n')
	case k.pasting, key == '\t', !unicode.IsControl(key):
		k.addText(key)
	case key == ctrlC:
		k.interrupted = true
		k.addKey("\r")
	case key == escape:
		return k.translateSequence()
	default:
		k.addKey(string(key))
	}
	return nil
}

// translateSequence reads what follows an escape. One that starts no sequence is dropped.
func (k *keyboard) translateSequence() error {
	if !k.skip("[") && !k.skip("O") {
		return nil
	}
	for sequence := "\x1b["; ; {
		next, err := k.keys.ReadByte()
		switch sequence += string(rune(next)); {
		case err != nil:
			return err
		case sequence == pasteStart:
			k.pasting = true
		case next == '~', next <= 'z' && unicode.IsLetter(rune(next)):
			k.addKey(sequence)
		case next >= '0' && next <= ';':
			continue
		}
		return nil
	}
}

// skip passes over a text if it comes next.
func (k *keyboard) skip(text string) bool {
	next, _ := k.keys.Peek(len(text)) // reading on meets the same error
	if string(next) != text {
		return false
	}
	_, _ = k.keys.Discard(len(text))
	return true
}

func (k *keyboard) addText(char rune) {
	if k.textBytes += len(string(char)); k.textBytes > generate.MaxTextBytes {
		return
	}
	if !k.inText {
		k.pending.WriteString(pasteStart)
	}
	k.inText = true
	k.pending.WriteString(toStandIns.Replace(string(char)))
}

func (k *keyboard) addKey(key string) {
	if k.inText {
		k.pending.WriteString(pasteEnd)
	}
	k.inText = false
	k.pending.WriteString(key)
}
