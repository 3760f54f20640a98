package backend

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sluice/app/backend/internal/pdf"
)

const (
	// MaxAttachmentBytes limits an attachment's text: half of what a whole conversation may have.
	MaxAttachmentBytes = 2 << 20
	// maxPDFBytes limits a PDF, which is mostly fonts and pictures.
	maxPDFBytes = 64 << 20

	sniffedBytes = 4 << 10
	attachable   = "attach a text, code or PDF file"
)

// DecodeText reads UTF-8, or UTF-16 that has a byte order mark, as UTF-8 with no mark. Anything else is an error.
func DecodeText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(encoding.UTF8Validator))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadText returns the same text for a file however an editor saved it: with a byte order mark, as UTF-16, or with
// CRLF or CR line ends. The name is for its errors, and the limit is a number of MiB, in bytes.
func ReadText(r io.Reader, name string, limit int) (string, error) {
	text, err := io.ReadAll(io.LimitReader(DecodeText(r), int64(limit)+1))
	if err != nil {
		return "", fmt.Errorf("%s cannot be read as text (%w): give a text file saved as UTF-8", name, err)
	}
	if len(text) > limit {
		return "", fmt.Errorf("%s is larger than the limit of %.1f MiB: send a part of it", name, float64(limit)/(1<<20))
	}
	return lineEnds.Replace(string(text)), nil
}

// ReadAttachment returns the text of a text, code or PDF file. It leaves Tokens nil.
func (b *Backend) ReadAttachment(ctx context.Context, path string) (*Attachment, error) {
	ctx, cancel := b.untilClosed(ctx)
	defer cancel()
	name := strings.ToValidUTF8(filepath.Base(path), "\ufffd")
	file, size, err := openRegular(path, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	content := bufio.NewReaderSize(file, sniffedBytes)
	head, _ := content.Peek(sniffedBytes) // reading on meets the same error
	var text string
	switch {
	case bytes.HasPrefix(head, []byte("%PDF-")), size > 0 && strings.EqualFold(filepath.Ext(name), ".pdf"):
		text, err = readPDF(ctx, file, size, name)
	case bytes.HasPrefix(head, []byte("GGUF")) && bytes.IndexByte(head[:min(len(head), 8)], 0) >= 0: // in its version
		err = fmt.Errorf("%s is a GGUF model, and Sluice imports safetensors folders: import the model's original or MLX version", name)
	case isBinary(head):
		err = fmt.Errorf("%s is a photo or another file that is not text, which models here cannot read: %s", name, attachable)
	default:
		text, err = ReadText(content, name, MaxAttachmentBytes)
	}
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(text) == "" {
		return nil, fmt.Errorf("%s is empty: attach a file that has some text", name)
	}
	return &Attachment{Name: name, Text: text, Bytes: size}, nil
}

func openRegular(path, name string) (*os.File, int64, error) {
	var file *os.File
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case info.IsDir():
		return nil, 0, fmt.Errorf("%s is a folder: attach the files in it", name)
	case !info.Mode().IsRegular():
		return nil, 0, fmt.Errorf("%s is not an ordinary file: %s", name, attachable)
	default:
		file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // which cannot hang if it has just become a pipe
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, 0, fmt.Errorf("%s cannot be opened (%w): check that it is there, and that you may read it", name, failure.Err)
	}
	return file, info.Size(), err
}

// isBinary tells by its control characters that the start of a file is no text. A few stray ones do not count.
func isBinary(head []byte) bool {
	if bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff")) {
		return false // UTF-16
	}
	controls := 0
	for _, c := range head {
		if c < ' ' && !strings.ContainsRune("\t\n\v\f\r\x1b", rune(c)) {
			controls++
		}
	}
	return controls > 2+len(head)/32
}

func readPDF(ctx context.Context, file io.ReadSeeker, size int64, name string) (string, error) {
	if size > maxPDFBytes {
		return "", fmt.Errorf("%s is larger than the limit of %d MiB for a PDF: attach some of its pages", name, maxPDFBytes>>20)
	}
	text, err := pdf.Text(ctx, file, size, MaxAttachmentBytes)
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, pdf.ErrEncrypted):
		return "", fmt.Errorf("%s needs a password: attach a copy that is saved without one", name)
	case errors.Is(err, pdf.ErrTooLong):
		return "", fmt.Errorf("%s has more text than the limit of %d MiB: attach some of its pages", name, MaxAttachmentBytes>>20)
	case errors.Is(err, context.DeadlineExceeded):
		return "", fmt.Errorf("%s takes too long to read: attach some of its pages, or paste their text", name)
	case err != nil:
		return "", fmt.Errorf("%s is damaged, or is not a PDF: save or download it again, or paste its text", name)
	case text == "":
		return "", fmt.Errorf("%s has no text, so it may be a scan: run text recognition (OCR) on it, and attach the result", name)
	}
	return text, nil
}
