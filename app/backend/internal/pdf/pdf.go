// Package pdf extracts a PDF's text with PDFium, compiled to WebAssembly.
//
// PDFium sees the one document and no file system. It is started for each document and thrown away afterwards, so it
// takes no memory the rest of the time.
package pdf

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime/debug"
	"strings"
	"time"

	"github.com/klippa-app/go-pdfium"
	pdfiumerrors "github.com/klippa-app/go-pdfium/errors"
	"github.com/klippa-app/go-pdfium/requests"
	"github.com/klippa-app/go-pdfium/webassembly"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
)

const (
	timeLimit     = time.Minute
	memoryLimit   = 256 << 20
	wasmPageBytes = 64 << 10
)

// Why a sound PDF gives no text.
var (
	ErrEncrypted = errors.New("the PDF needs a password")
	ErrTooLong   = errors.New("the PDF has too much text")
)

// turn holds a value while a PDF is read, so that several at once keep to one memory limit.
var turn = make(chan struct{}, 1)

// Text returns the text of a PDF's pages, of up to limit bytes, with a blank line between them. A scan has none.
func Text(ctx context.Context, file io.ReadSeeker, size int64, limit int) (string, error) {
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	defer func() { debug.FreeOSMemory(); <-turn }()
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	text, err := extract(ctx, file, size, limit)
	if errors.Is(err, pdfiumerrors.ErrPassword) || errors.Is(err, pdfiumerrors.ErrSecurity) {
		err = ErrEncrypted
	}
	if err != nil {
		return "", cmp.Or(ctx.Err(), err)
	}
	return text, nil
}

func extract(ctx context.Context, file io.ReadSeeker, size int64, limit int) (string, error) {
	pool, err := webassembly.Init(webassembly.Config{
		Context: ctx, MaxTotal: 1, Stdout: io.Discard, Stderr: io.Discard,
		FSConfig: wazero.NewFSConfig(), // without which the whole disk would be mounted
		RuntimeConfig: wazero.NewRuntimeConfigInterpreter().WithCloseOnContextDone(true).WithMemoryLimitPages(memoryLimit / wasmPageBytes).
			WithCoreFeatures(api.CoreFeaturesV2 | experimental.CoreFeaturesExceptionHandling),
	})
	if err != nil {
		return "", err
	}
	defer pool.Close()
	instance, err := pool.GetInstanceWithContext(ctx)
	if err != nil {
		return "", err
	}
	return readPages(instance, file, size, limit)
}

// plain undoes PDFium's line ends, and its mark for a hyphen that only broke a word at the end of a line.
var plain = strings.NewReplacer("\r\n", "\n", "\x02", "", "\ufffe", "")

func readPages(instance pdfium.Pdfium, file io.ReadSeeker, size int64, limit int) (string, error) {
	opened, err := instance.OpenDocument(&requests.OpenDocument{FileReader: file, FileReaderSize: size})
	if err != nil {
		return "", err
	}
	pages, err := instance.FPDF_GetPageCount(&requests.FPDF_GetPageCount{Document: opened.Document})
	if err != nil {
		return "", err
	}
	var all strings.Builder
	for i := range pages.PageCount {
		page, err := instance.GetPageText(&requests.GetPageText{Page: requests.Page{ByIndex: &requests.PageByIndex{Document: opened.Document, Index: i}}})
		if err != nil {
			return "", err
		}
		text := strings.TrimSpace(plain.Replace(page.Text))
		if text != "" && all.Len() > 0 {
			all.WriteString("\n\n")
		}
		if all.WriteString(text); all.Len() > limit {
			return "", ErrTooLong
		}
	}
	return all.String(), nil
}
