export namespace backend {
	
	export interface Model {
	    name: string;
	    model_type: string;
	    bytes: number;
	    problem?: string;
	}

}

export namespace generate {
	
	export interface Message {
	    role: string;
	    content: string;
	}

}

export namespace main {
	
	export interface Library {
	    models: backend.Model[];
	    preselected: string;
	}

}

