// Drives llama.cpp for peers.py. It is C so that a memory limit is not spent on an interpreter.
//
//   peer quantize IN.gguf OUT.gguf Q4_0|Q4_K_M
//   peer time MODEL.gguf TEXT PROMPT_TOKENS DECODE_TOKENS THREADS REPACK FLASH_ATTENTION UBATCH f16|q8_0 WARM STATE
//
// `time` prints the tokens a second of decoding, or of the prompt if DECODE_TOKENS is 0. STATE is empty, or a file that
// keeps the prompt's keys and values, so that a long prompt is read only once.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

static void read_or_restore(struct llama_context *context, llama_token *tokens, int count, const char *state) {
    if (access(state, R_OK) == 0) {
        size_t restored;
        require(llama_state_seq_load_file(context, state, 0, tokens, count, &restored) && restored == (size_t)count,
                "restoring the prompt (delete its .state file)");
        return;
    }
    rate(context, tokens, count, count);
    if (*state) require(llama_state_seq_save_file(context, state, 0, tokens, count), "saving the prompt");
}

static void time_model(char **args) {
    enum { MODEL, TEXT, PROMPT, DECODE, THREADS, REPACK, FLASH_ATTENTION, UBATCH, KV, WARM, STATE };
    int prompt = atoi(args[PROMPT]), decode = atoi(args[DECODE]), length = (int)strlen(args[TEXT]);
    llama_backend_init();
    struct llama_model_params model_params = llama_model_default_params();
    model_params.use_extra_bufts = atoi(args[REPACK]);
    struct llama_model *model = llama_model_load_from_file(args[MODEL], model_params);
    require(model != NULL, "loading");

    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = prompt + decode;
    params.n_batch = prompt;
    params.n_ubatch = atoi(args[UBATCH]);
    params.n_threads = params.n_threads_batch = atoi(args[THREADS]);
    bool flash = atoi(args[FLASH_ATTENTION]);
    params.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (strcmp(args[KV], "q8_0") == 0) {
        params.type_k = GGML_TYPE_Q8_0;
        if (flash) params.type_v = GGML_TYPE_Q8_0; // which only flash attention can read
    }
    struct llama_context *context = llama_init_from_model(model, params);
    require(context != NULL, "making a context");

    // The tokens are those of real text, so that the routing is too.
    llama_token *tokens = calloc(length, sizeof *tokens);
    int count = llama_tokenize(llama_model_get_vocab(model), args[TEXT], length, tokens, length, false, false);
    require(count >= prompt + decode, "finding enough tokens in the text");

    if (atoi(args[WARM])) { // touches the mapped pages
        rate(context, tokens, 64, 64);
        llama_memory_clear(llama_get_memory(context), true);
    }
    if (decode) read_or_restore(context, tokens, prompt, args[STATE]);
    printf("%f\n", decode ? rate(context, tokens + prompt, decode, 1) : rate(context, tokens, prompt, prompt));
}

int main(int count, char **args) {
    if (count == 5 && strcmp(args[1], "quantize") == 0) quantize(args + 2);
    else if (count == 13 && strcmp(args[1], "time") == 0) time_model(args + 2);
    else require(false, "reading the arguments");
}
