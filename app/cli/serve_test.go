package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestServeAnswersUntilItIsStopped(t *testing.T) {
	u, keyFile := newUser(t), filepath.Join(t.TempDir(), "key.txt")
	u.check(os.WriteFile(keyFile, []byte("\ufeffsesame\r\n"), 0o600))
	u.fails("API key", "serve", "--listen", "0.0.0.0:0")
	u.fails("tiny", "serve", "--listen", "127.0.0.1:0", "--model", "tinny")
	u.fails("--share", "serve", "--listen", "127.0.0.1:0", "--share", "tinny")

	server := u.command("serve", "--listen", "127.0.0.1:0", "--backend", "cpu", "--model", "tiny", "--api-key-file", keyFile)
	output, err := server.StdoutPipe()
	u.check(err)
	u.check(server.Start())
	defer func() { _ = server.Process.Kill() }()
	address, err := bufio.NewReader(output).ReadString('\n')
	u.check(err)
	address = strings.TrimSpace(address)
	u.fails("choose another address", "serve", "--listen", strings.TrimPrefix(address, "http://"))

	request, err := http.NewRequest(http.MethodPost, address+"/v1/completions", strings.NewReader(`{"model": "any", "prompt": "Hello"}`))
	u.check(err)
	request.Header.Set("Authorization", "Bearer sesame")
	response, err := http.DefaultClient.Do(request)
	u.check(err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		t.Fatalf("got %d %s", response.StatusCode, body)
	}
	u.fails("has tiny loaded", "run", "tiny", "Hello")

	u.check(server.Process.Signal(syscall.SIGTERM))
	u.check(server.Wait())
	u.succeeds("", "run", "tiny", "Hello", "--max-tokens", "1")
}

func TestServePrintsTheURLOfASharedPack(t *testing.T) {
	u := newUser(t)
	server := u.command("serve", "--listen", "127.0.0.1:0", "--share", "tiny")
	notes, err := server.StderrPipe()
	u.check(err)
	u.check(server.Start())
	defer func() { _ = server.Process.Kill() }()
	var url string
	for lines := bufio.NewScanner(notes); url == "" && lines.Scan(); {
		_, url, _ = strings.Cut(lines.Text(), "Sharing tiny: sluice import ")
	}
	response, err := http.Get(url + "/manifest.json")
	u.check(err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK || !strings.Contains(string(body), `"experts"`) {
		t.Fatalf("got %d %.200s", response.StatusCode, body)
	}
	u.succeeds("", "run", "tiny", "Hello", "--max-tokens", "1") // sharing loads no model

	u.check(server.Process.Signal(syscall.SIGTERM))
	u.check(server.Wait())
}
