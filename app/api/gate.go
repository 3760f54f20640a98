package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"sluice/app/api/internal/exchange"
)

// checkSource keeps web pages out. A page can make a browser send a request to loopback, but that carries the page's
// Origin, or else a Host that the page's owner has pointed at this machine.
func (o Options) checkSource(w http.ResponseWriter, r *http.Request) *exchange.Error {
	if !o.knowsHost(r) {
		return &exchange.Error{Status: http.StatusForbidden, Field: "Host", Code: "host_not_allowed", Message: fmt.Sprintf(
			"Host: Sluice does not answer as %.100q: use its address, or allow that name (--allow-host, or the window's API page)", r.Host)}
	}
	w.Header().Set("Vary", "Origin")
	origin := r.Header.Get("Origin")
	if origin == "" || sameOrigin(origin, "http://"+r.Host) {
		return nil
	}
	if !slices.ContainsFunc(o.Origins, func(allowed string) bool { return allowed == "*" || sameOrigin(allowed, origin) }) {
		return &exchange.Error{Status: http.StatusForbidden, Field: "Origin", Code: "origin_not_allowed", Message: fmt.Sprintf(
			"Origin: pages of %.100q may not use Sluice: allow that origin (--allow-origin, or the window's API page)", origin)}
	}
	w.Header().Set("Access-Control-Allow-Origin", origin)
	return nil
}

func (o Options) knowsHost(r *http.Request) bool {
	name, known := hostName(r.Host), append([]string{"localhost", o.Listen}, o.Hosts...)
	if own, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok {
		known = append(known, own.String())
	}
	return isLoopback(name) || name != "" && slices.ContainsFunc(known, func(host string) bool { return hostName(host) == name })
}

// hostName drops a port, brackets, capitals and a final dot.
func hostName(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

func sameOrigin(a, b string) bool {
	return strings.EqualFold(strings.TrimSuffix(a, "/"), strings.TrimSuffix(b, "/"))
}

// answerPreflight reports whether the request was a browser's question, which carries no key.
func answerPreflight(w http.ResponseWriter, r *http.Request) bool {
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		return false
	}
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
	w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	w.Header().Set("Access-Control-Allow-Private-Network", "true")
	w.WriteHeader(http.StatusNoContent)
	return true
}

// checkKey takes the key in either API's header.
func (o Options) checkKey(w http.ResponseWriter, r *http.Request) *exchange.Error {
	isKey := func(given string) bool {
		want, got := sha256.Sum256([]byte(o.Key)), sha256.Sum256([]byte(strings.TrimSpace(given)))
		return subtle.ConstantTimeCompare(want[:], got[:]) == 1
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if o.Key == "" || isKey(r.Header.Get("X-Api-Key")) || strings.EqualFold(scheme, "Bearer") && isKey(bearer) {
		return nil
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	return &exchange.Error{Status: http.StatusUnauthorized, Code: "invalid_api_key",
		Message: "the API key is missing or wrong: send the server's key as `Authorization: Bearer KEY` or `x-api-key: KEY`"}
}
