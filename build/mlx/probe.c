// Compiles, links and runs only if an mlx-c has every function that Sluice calls, with the same signature.
// It prints the version of the MLX beneath.
#include <mlx/c/mlx.h>
#include <stdio.h>

// FUNCTIONS lists the names in functions.h. Naming them before that file declares them finds the missing ones.
void* const used[] = {FUNCTIONS};

#include "include/mlx/c/functions.h"

int main(void) {
    mlx_string version = {0};
    if (mlx_version(&version) != 0) return 1;
    puts(mlx_string_data(version));
    return mlx_string_free(version);
}
