/* Usage: caller WEIGHTS SIZE... Runs the model "net" on the floats in standard input, twice, and
   prints each output's elements on a line. */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

int main(int argc, char **argv) {
    net_model *model;
    int status = net_open(argv[1], 0, &model);
    if (status != HZ_OK) return status;
    hz_tensor input = {.dtype = HZ_FLOAT32, .rank = argc - 2}, outputs[4] = {{0}};
    size_t count = 1;
    for (int axis = 0; axis < input.rank; axis++) count *= input.shape[axis] = atol(argv[axis + 2]);
    input.data = malloc(count * sizeof(float));
    if (fread(input.data, sizeof(float), count, stdin) != count) return 99;
    for (int round = 0; round < 2; round++) {
        if ((status = net_run(model, &input, outputs)) != HZ_OK) {
            puts(net_error(model));
            return status;
        }
        for (hz_tensor *out = outputs; out->data; out++) {
            int64_t size = 1;
            for (int axis = 0; axis < out->rank; axis++) size *= out->shape[axis];
            for (int64_t i = 0; i < size; i++)
                printf("%.9g ", out->dtype == HZ_INT64 ? ((int64_t *)out->data)[i] : ((float *)out->data)[i]);
            puts("");
            net_release(out);
        }
    }
    net_close(model);
    return 0;
}
