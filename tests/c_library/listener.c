/* Prints the items of a generator that yields an int and a vector. It closes the first of two runs
   after as many items as the argument says. */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

static int print(void *user, const hz_tensor *item) {
    int *left = user;
    printf("%d", (int)*(const int64_t *)item[0].data);
    for (int64_t i = 0; i < item[1].shape[0]; i++) printf(" %.9g", ((const float *)item[1].data)[i]);
    printf("\n");
    return --*left == 0;
}

int main(int count, char **arguments) {
    net_model *model;
    float start[] = {1, 2};
    hz_tensor input = {start, HZ_FLOAT32, 1, {2}};
    if (net_open("net.weights", 0, &model) != HZ_OK) return 100;
    if (net_run(model, &input, NULL, NULL) != HZ_BAD_ARGUMENT) return 101;
    int left = atoi(arguments[1]);
    int status = net_run(model, &input, print, &left);
    left = -1;
    if (status == HZ_OK) status = net_run(model, &input, print, &left);
    if (status != HZ_OK) puts(net_error(model));
    net_close(model);
    return status;
}
