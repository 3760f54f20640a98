export namespace backend {
	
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
	    folder: string;
	    unavailable: boolean;
	}
	export interface Preset {
	    name: string;
	    budget: number;
	    leave_free: number;
	    swap_allowed: number;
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

export namespace storage {
	
	export interface Progress {
	    stage: string;
	    done: number;
	    total: number;
	}

}

export namespace window {
	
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
	}
	export interface State {
	    version: number;
	    settings: backend.Settings;
	    starts_at_login: boolean;
	    hotkey_problem: string;
	    models: backend.Model[];
	    library_error: string;
	    loaded?: wire.Loaded;
	    loading?: Loading;
	    load_error: string;
	    resting: string;
	    guard: backend.GuardStatus;
	    imports: Import[];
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
	export interface Loaded {
	    name: string;
	    backend: string;
	    budget: number;
	    context_tokens: number;
	    budget_tokens: number;
	    resident_share?: number;
	    notes: string[];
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
	    download_bytes: number;
	    free_bytes?: number;
	    name_taken: boolean;
	    fit: Fit;
	    notes: string[];
	}

}

