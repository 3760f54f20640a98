export namespace backend {
	
	export interface APISettings {
	    on: boolean;
	    listen: string;
	    origins: string[];
	    hosts: string[];
	    fallback: boolean;
	}
	export interface Candidate {
	    source: string;
	    title: string;
	    origin: string;
	    summary: string;
	    bytes: number;
	    imported: string;
	    least_budget: number;
	    tried: boolean;
	}
	export interface Folder {
	    path: string;
	    default: boolean;
	    available: boolean;
	    free_bytes?: number;
	}
	export interface Gauge {
	    total: number;
	    dense: number;
	    experts: number;
	    kv: number;
	    states: number;
	    working: number;
	    window: number;
	    others: number;
	    free: number;
	    swap?: number;
	    budget: number;
	    limit: number;
	    default_budget: number;
	    short: boolean;
	}
	export interface GuardStatus {
	    state: string;
	    summary: string;
	}
	export interface ImportRequest {
	    source: string;
	    name?: string;
	    quantize?: string;
	    keep?: number;
	    key?: string;
	    folder?: string;
	}
	export interface LayerResidency {
	    experts: number;
	    resident: string;
	}
	export interface Line {
	    name: string;
	    text: string;
	}
	export interface LogEntry {
	    time: number;
	    kind: string;
	    text: string;
	}
	export interface Model {
	    name: string;
	    model_type: string;
	    bytes: number;
	    problem?: string;
	    remote_bytes: number;
	    folder: string;
	    unavailable: boolean;
	}
	export interface Preset {
	    name: string;
	    budget: number;
	    leave_free: number;
	    swap_allowed: number;
	}
	export interface RemoteInfo {
	    name: string;
	    sources: string[];
	    kept_percent: number;
	    remote_bytes: number;
	    cached_bytes: number;
	}
	export interface Sample {
	    time: number;
	    footprint?: number;
	    available?: number;
	    limit?: number;
	    budget?: number;
	    swap?: number;
	    hit_rate?: number;
	}
	export interface Settings {
	    model: string;
	    budget: number;
	    folders: string[];
	    import_folder: string;
	    hotkey: string;
	    appearance: string;
	    expanded: boolean;
	    guard: string;
	    leave_free: number;
	    swap_allowed: number;
	    idle_minutes: number;
	    prefix_cache: number;
	    prefix_cache_off: boolean;
	    sink: number;
	    window: number;
	    remote_cache: number;
	    remote_cache_off: boolean;
	    api: APISettings;
	}
	export interface TierStatus {
	    read: storage.Tiers;
	    choices: number;
	    in_memory: number;
	    sources: remote.Status[];
	}

}

export namespace bench {
	
	export interface Suite {
	    name: string;
	    title: string;
	    description: string;
	    duration: string;
	}

}

export namespace history {
	
	export interface Attachment {
	    name: string;
	    text: string;
	    bytes: number;
	    tokens?: number;
	}
	export interface Sampling {
	    repetition_penalty?: number;
	    presence_penalty?: number;
	    frequency_penalty?: number;
	    temperature?: number;
	    top_k?: number;
	    top_p?: number;
	    min_p?: number;
	    seed?: number;
	}
	export interface Conversation {
	    id: string;
	    title: string;
	    model: string;
	    system: string;
	    sampling: Sampling;
	    max_tokens: number;
	    thinking: string;
	    drop_oldest: boolean;
	    pinned: boolean;
	    created: number;
	    updated: number;
	}
	export interface Figures {
	    prompt_tokens: number;
	    reply_tokens: number;
	    reused_prefix_tokens: number;
	    lossy: boolean;
	    omitted: number;
	    decode_tps?: number;
	    ttft_ms?: number;
	    cache_hit_rate?: number;
	    notice: string;
	    full: boolean;
	    least_budget: number;
	}
	export interface Listed {
	    id: string;
	    title: string;
	    pinned: boolean;
	    updated: number;
	    snippet: string;
	    message_id: string;
	}
	export interface Question {
	    conversation: Conversation;
	    replace: string;
	    text: string;
	    attachments: Attachment[];
	}
	
	export interface Turn {
	    id: string;
	    role: string;
	    content: string;
	    reasoning: string;
	    attachments: Attachment[];
	    created: number;
	    model: string;
	    status: string;
	    error: string;
	    figures?: Figures;
	    siblings?: string[];
	}
	export interface Thread {
	    conversation: Conversation;
	    turns: Turn[];
	}

}

export namespace remote {
	
	export interface Status {
	    url: string;
	    state: string;
	    problem?: string;
	    bytes_per_second?: number;
	    reads: number;
	    transferred_bytes: number;
	}

}

export namespace report {
	
	export interface Cell {
	    text: string;
	    detail: string;
	    tone: string;
	    numeric: boolean;
	}
	export interface Entry {
	    id: string;
	    suite: string;
	    model: string;
	    // Go type: time
	    started: any;
	    partial: string;
	    problem: string;
	}
	export interface Plot {
	    title: string;
	    svg: string;
	}
	export interface Table {
	    title: string;
	    head: string[];
	    rows: Cell[][];
	}
	export interface Section {
	    title: string;
	    folded: boolean;
	    plots: Plot[];
	    tables: Table[];
	    notes: string[];
	}
	
	export interface View {
	    title: string;
	    subtitle: string;
	    warnings: string[];
	    sections: Section[];
	}

}

export namespace storage {
	
	export interface Progress {
	    stage: string;
	    done: number;
	    total: number;
	}
	export interface Traffic {
	    reads: number;
	    bytes: number;
	    chosen: number;
	}
	export interface Tiers {
	    pack: Traffic;
	    cache: Traffic;
	    network: Traffic;
	}

}

export namespace tuning {
	
	export interface Samples {
	    samples_ms: number[];
	    median_ms: number;
	    min_ms: number;
	    max_ms: number;
	}
	export interface Timing {
	    name: string;
	    samples_ms: number[];
	    median_ms: number;
	    min_ms: number;
	    max_ms: number;
	    default: Samples;
	    speedup: number;
	}
	export interface Trial {
	    value: string;
	    verdict: string;
	    reason: string;
	    max_abs?: number;
	    relative_rmse?: number;
	    equal_fraction?: number;
	    phases: Timing[];
	}
	export interface Choice {
	    name: string;
	    default: string;
	    kept: string;
	    absent?: string;
	    trials: Trial[];
	}
	export interface Tuned {
	    kernels?: string;
	    uncompiled?: boolean;
	    mlp_chunk?: number;
	    prefill_chunk?: number;
	    threads?: number;
	    read_depth?: number;
	}
	export interface Result {
	    version: number;
	    model: string;
	    backend: string;
	    // Go type: time
	    time: any;
	    seconds: number;
	    inexact: boolean;
	    layers: number;
	    tokens: number;
	    kept: Tuned;
	    choices: Choice[];
	}
	
	
	

}

export namespace verify {
	
	export interface Parting {
	    step: number;
	    cpu_token: number;
	    mlx_token: number;
	    margin: number;
	}
	export interface Run {
	    token_ids: number[];
	    text: string;
	    prompt_tokens: number;
	    generated_tokens: number;
	    prefill_s: number;
	    generation_s?: number;
	    wall_s: number;
	    forward_calls: number;
	    peak_kv_bytes: number;
	    peak_activation_bytes?: number;
	    peak_weight_bytes: number;
	}
	export interface Tolerance {
	    arithmetic: string;
	    median: number;
	    step?: number;
	}
	export interface Verification {
	    model: string;
	    verdict: string;
	    explanation: string;
	    notes: string[];
	    sink: number;
	    window: number;
	    mlx_device: string;
	    cpu: Run;
	    mlx: Run;
	    outputs_identical: boolean;
	    common_prefix_length: number;
	    compared_steps: number;
	    max_logprob_gap: number;
	    median_logprob_gap: number;
	    parting?: Parting;
	    tolerance: Tolerance;
	    prefill_speedup?: number;
	    generation_speedup?: number;
	    wall_speedup?: number;
	}

}

export namespace window {
	
	export interface Access {
	    listen: string;
	    key?: string;
	    origins: string[];
	    hosts: string[];
	}
	export interface Fetch {
	    model: string;
	    status: string;
	    progress?: storage.Progress;
	    error: string;
	}
	export interface Import {
	    request: backend.ImportRequest;
	    status: string;
	    progress?: storage.Progress;
	    on_disk: boolean;
	    error: string;
	    notes: string[];
	}
	export interface Imported {
	    added: number;
	    skipped: number;
	}
	export interface Loading {
	    model: string;
	    progress?: storage.Progress;
	}
	export interface Measured {
	    number: number;
	    kind: string;
	    model: string;
	    cancelled: boolean;
	    error: string;
	    report: string;
	    verification?: verify.Verification;
	    tuning?: tuning.Result;
	}
	export interface Measurement {
	    kind: string;
	    model: string;
	    step: string;
	    share?: number;
	    seconds_left?: number;
	}
	export interface Offers {
	    suggested: backend.Candidate[];
	    found: backend.Candidate[];
	}
	export interface Reply {
	    id: string;
	    conversation: string;
	}
	export interface Report {
	    presets: backend.Preset[];
	    samples: backend.Sample[];
	    layers: backend.LayerResidency[];
	    log: backend.LogEntry[];
	    arithmetic: backend.Line[];
	    prefix_bytes?: number;
	    tiers?: backend.TierStatus;
	}
	export interface Serving {
	    url: string;
	    problem: string;
	    activity: string;
	    has_key: boolean;
	    default_listen: string;
	}
	export interface State {
	    version: number;
	    settings: backend.Settings;
	    starts_at_login: boolean;
	    hotkey_problem: string;
	    models: backend.Model[];
	    splits: Record<string, Array<string>>;
	    library_error: string;
	    loaded?: wire.Loaded;
	    loading?: Loading;
	    load_error: string;
	    resting: string;
	    guard: backend.GuardStatus;
	    measuring?: Measurement;
	    measured?: Measured;
	    api: Serving;
	    imports: Import[];
	    fetches: Fetch[];
	    replies: Reply[];
	    notices: string[];
	}

}

export namespace wire {
	
	export interface Fit {
	    least_budget: number;
	    fixed_bytes: number;
	    expert_bytes: number;
	}
	export interface Range {
	    host: string;
	    first_layer: number;
	    end_layer: number;
	}
	export interface Loaded {
	    name: string;
	    backend: string;
	    budget: number;
	    context_tokens: number;
	    budget_tokens: number;
	    resident_share?: number;
	    notes: string[];
	    tuned?: tuning.Tuned;
	    threads: number;
	    split?: Range[];
	    sink: number;
	    window: number;
	    lossy: boolean;
	    thinking: string[];
	}
	export interface Preview {
	    name: string;
	    source: string;
	    model_type: string;
	    parameters: number;
	    active_parameters: number;
	    quantization: string;
	    quantized: boolean;
	    context_tokens: number;
	    folder: string;
	    bytes: number;
	    remote_bytes: number;
	    download_bytes: number;
	    free_bytes?: number;
	    name_taken: boolean;
	    fit: Fit;
	    notes: string[];
	}

}

