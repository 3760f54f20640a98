package api

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"sluice/app/backend"
)

// metrics has no label whose value a client chose.
type metrics struct {
	registry                *prometheus.Registry
	requests, tokens, bytes *prometheus.CounterVec
	shared                  *prometheus.CounterVec
	firstToken, speed       *prometheus.HistogramVec
	progress                prometheus.Gauge
}

func newMetrics(b *backend.Backend, q *queue) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), memoryCollector{b})
	add := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64) *prometheus.HistogramVec {
		return add.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"model"})
	}
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "sluice_requests_waiting", Help: "Requests in the queue."},
		func() float64 { return float64(q.waiting()) })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "sluice_requests_running", Help: "Requests whose turn it is."},
		func() float64 { return float64(min(q.inside.Load(), 1)) })
	return &metrics{
		registry: registry,
		progress: add.NewGauge(prometheus.GaugeOpts{Name: "sluice_prompt_progress_ratio", Help: "How much of the running request's prompt has been read."}),
		requests: counter("sluice_requests_total", "Requests that have ended. 499 is for a client that left.", "route", "status"),
		tokens:   counter("sluice_tokens_total", "Tokens of finished replies: prompt, cached (of those) and generated.", "model", "kind"),
		bytes:    counter("sluice_expert_read_bytes_total", "Experts read from the disk for finished replies.", "model"),
		shared:   counter("sluice_shared_bytes_total", "Bytes of a shared pack that were sent.", "model"),
		firstToken: histogram("sluice_first_token_seconds", "From a request's turn, with its model loaded, to its first token.",
			prometheus.ExponentialBuckets(1.0/16, 2, 14)),
		speed: histogram("sluice_decode_tokens_per_second", "Decoding speed of each reply.", prometheus.ExponentialBuckets(1, 2, 10)),
	}
}

func (m *metrics) handler() http.Handler {
	// A compressor's buffers would take a megabyte of the budget.
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true, ErrorHandling: promhttp.ContinueOnError})
}

func (m *metrics) countRequest(route string, status int) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
}

func (m *metrics) countReply(model string, result *backend.Result) {
	m.tokens.WithLabelValues(model, "prompt").Add(float64(result.PromptTokens))
	m.tokens.WithLabelValues(model, "cached").Add(float64(result.ReusedPrefixTokens))
	m.tokens.WithLabelValues(model, "generated").Add(float64(len(result.TokenIDs)))
	m.bytes.WithLabelValues(model).Add(float64(result.SSDBytes))
	if result.TTFTMillis != nil {
		m.firstToken.WithLabelValues(model).Observe(*result.TTFTMillis / 1000)
	}
	if result.DecodeTPS != nil {
		m.speed.WithLabelValues(model).Observe(*result.DecodeTPS)
	}
}

var (
	loadedMetric = prometheus.NewDesc("sluice_model_loaded", "1 for the model that is in memory.", []string{"model", "backend"}, nil)
	budgetMetric = prometheus.NewDesc("sluice_budget_bytes", "The loaded model's memory budget.", nil, nil)
	memoryMetric = prometheus.NewDesc("sluice_memory_bytes", "The memory that the budget covers.", []string{"part"}, nil)
)

// memoryCollector leaves out what there is not, or what cannot be measured.
type memoryCollector struct{ backend *backend.Backend }

func (memoryCollector) Describe(all chan<- *prometheus.Desc) {
	all <- loadedMetric
	all <- budgetMetric
	all <- memoryMetric
}

func (c memoryCollector) Collect(all chan<- prometheus.Metric) {
	add := func(metric *prometheus.Desc, value int64, labels ...string) {
		all <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, float64(value), labels...)
	}
	if loaded := c.backend.Status().Loaded; loaded != nil {
		add(loadedMetric, 1, loaded.Name, loaded.Backend)
		add(budgetMetric, loaded.Budget)
	}
	if g, err := c.backend.Gauge(); err == nil {
		for part, bytes := range map[string]int64{"dense": g.Dense, "experts": g.Experts, "kv": g.KV, "prefixes": g.States, "working": g.Working} {
			add(memoryMetric, bytes, part)
		}
	}
}
