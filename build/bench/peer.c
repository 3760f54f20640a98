// Drives llama.cpp for cpu.py. It is C so that a memory limit is not spent on an interpreter.
//
//   peer quantize IN.gguf OUT.gguf Q4_0|Q4_K_M
//   peer time MODEL.gguf TEXT PROMPT_TOKENS DECODE_TOKENS THREADS REPACK FLASH_ATTENTION      prints JSON
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <llama.h>

static void require(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "peer: %s failed\n", what);
    exit(1);
}

static void quantize(char **args) {
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.pure = strcmp(args[2], "Q4_0") == 0; // its smallest and so its fastest form
    params.ftype = params.pure ? LLAMA_FTYPE_MOSTLY_Q4_0 : LLAMA_FTYPE_MOSTLY_Q4_K_M;
    require(llama_model_quantize(args[0], args[1], &params) == 0, "quantizing");
}

// Tokens a second, for `count` tokens in batches of `batch`.
static double rate(struct llama_context *context, llama_token *tokens, int count, int batch) {
    int64_t began = llama_time_us();
    for (int at = 0; at < count; at += batch) {
        require(llama_decode(context, llama_batch_get_one(tokens + at, batch)) == 0, "decoding");
        llama_synchronize(context);
    }
    return 1e6 * count / (double)(llama_time_us() - began);
}

static void time_model(char **args) {
    int prompt = atoi(args[2]), decode = atoi(args[3]), length = (int)strlen(args[1]);
    llama_backend_init();
    struct llama_model_params model_params = llama_model_default_params();
    model_params.use_extra_bufts = atoi(args[5]);
    struct llama_model *model = llama_model_load_from_file(args[0], model_params);
    require(model != NULL, "loading");

    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = prompt + decode;
    params.n_batch = prompt;
    params.n_threads = params.n_threads_batch = atoi(args[4]);
    params.flash_attn_type = atoi(args[6]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, params);
    require(context != NULL, "making a context");

    // The tokens are those of real text, so that the routing is too.
    llama_token *tokens = calloc(length, sizeof *tokens);
    int count = llama_tokenize(llama_model_get_vocab(model), args[1], length, tokens, length, false, false);
    require(count >= prompt + decode, "finding enough tokens in the text");

    if (model_params.use_extra_bufts) { // a resident run starts warm, with its mapped pages touched
        rate(context, tokens, 64, 64);
        llama_memory_clear(llama_get_memory(context), true);
    }
    double prompt_tps = rate(context, tokens, prompt, prompt);
    printf("{\"prompt_tps\": %f, \"decode_tps\": %f}\n", prompt_tps, rate(context, tokens + prompt, decode, 1));
}

int main(int count, char **args) {
    if (count == 5 && strcmp(args[1], "quantize") == 0) quantize(args + 2);
    else if (count == 9 && strcmp(args[1], "time") == 0) time_model(args + 2);
    else require(false, "reading the arguments");
}
