/* The board's side of `estigen verify --port`: a portable C99 loop that needs no library, heap or interrupt. */
#ifndef ESTIGEN_HIL_H
#define ESTIGEN_HIL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a board supplies. */
typedef struct {
    uint8_t (*read_byte)(void);       /* Waits for the next byte from the serial port */
    void (*write_byte)(uint8_t byte); /* Waits until the serial port takes the byte */
    uint32_t (*cycles)(void);         /* A counter that rises and wraps at 2^32, or a null pointer */
} estigen_hil_port;

/* One estimator. `estigen export --firmware` writes it. A row is an array of numbers of `number_size` bytes. */
typedef struct {
    const char *name;
    uint8_t fingerprint[8];
    uint32_t number_size;
    uint32_t input_count;
    uint32_t output_count;
    uint32_t state_count;
    uint8_t *row; /* Has room for the longest of those rows */
    void (*reset)(void);
    void (*load_state)(void);
    void (*store_state)(void);
    void (*load_inputs)(void);
    uint32_t (*step)(void);
    void (*store_outputs)(void);
} estigen_hil_design;

/* Defined in the generated estigen_hil_design.c. */
extern const estigen_hil_design estigen_hil_this_design;

/* Wait for one request, and answer it. Call it in an endless loop. */
void estigen_hil_serve(const estigen_hil_port *port, const estigen_hil_design *design);

#ifdef __cplusplus
}
#endif

#endif
