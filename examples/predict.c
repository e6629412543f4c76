// Predicts one row with tabmill's C library. An input that is not given is missing.
//
//     cargo build --release -p tabmill-c
//     cc examples/predict.c -I crates/c/include -L target/release -ltabmill_c -o predict
//     LD_LIBRARY_PATH=target/release ./predict penguins.tabmill island=Biscoe body_mass_g=5200

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tabmill.h"

static int fail(void) {
    fprintf(stderr, "error: %s\n", tabmill_last_error());
    return EXIT_FAILURE;
}

// Sets the cell that an argument NAME=VALUE names. Returns whether there is one.
static int set_cell(const TabmillDescription *description, TabmillValue *row, const char *argument) {
    for (size_t i = 0; i < description->input_count; i++) {
        const TabmillInput *input = &description->inputs[i];
        size_t length = strlen(input->name);
        if (strncmp(argument, input->name, length) != 0 || argument[length] != '=') {
            continue;
        }
        const char *text = argument + length + 1;
        char *end;
        double number = strtod(text, &end);
        if (input->kind == TABMILL_INPUT_KIND_NUMERIC && end != text && *end == '\0') {
            row[i] = (TabmillValue){.kind = TABMILL_VALUE_KIND_NUMBER, .number = number};
        } else {
            row[i] = (TabmillValue){.kind = TABMILL_VALUE_KIND_TEXT, .text = text};
        }
        return 1;
    }
    return 0;
}

static int predict(const TabmillModel *model, const TabmillDescription *description,
                   const TabmillValue *row, double *outputs) {
    int32_t predicted_class;
    TabmillNotes *notes;
    if (tabmill_predict_row(model, row, description->input_count, outputs,
                            description->output_count, &predicted_class, &notes)) {
        return fail();
    }
    if (predicted_class >= 0) {
        printf("prediction=%s\n", description->classes[predicted_class]);
    }
    for (size_t i = 0; i < description->output_count; i++) {
        printf("%s=%.17g\n", description->outputs[i], outputs[i]);
    }
    for (size_t i = 0; notes && i < notes->count; i++) {
        fprintf(stderr, "note: %s\n", notes->items[i].message);
    }
    tabmill_notes_free(notes);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s MODEL [NAME=VALUE ...]\n", argv[0]);
        return EXIT_FAILURE;
    }
    TabmillModel *model;
    const TabmillDescription *description;
    if (tabmill_model_load(argv[1], &model) || tabmill_model_describe(model, &description)) {
        tabmill_model_free(model);
        return fail();
    }

    // A zeroed cell is missing.
    TabmillValue *row = calloc(description->input_count, sizeof *row);
    double *outputs = calloc(description->output_count, sizeof *outputs);
    int status = row && outputs ? EXIT_SUCCESS : EXIT_FAILURE;
    for (int i = 2; i < argc && status == EXIT_SUCCESS; i++) {
        if (!set_cell(description, row, argv[i])) {
            fprintf(stderr, "error: %s is not NAME=VALUE for an input of the model\n", argv[i]);
            status = EXIT_FAILURE;
        }
    }
    if (status == EXIT_SUCCESS) {
        status = predict(model, description, row, outputs);
    }

    free(outputs);
    free(row);
    tabmill_model_free(model);
    return status;
}
