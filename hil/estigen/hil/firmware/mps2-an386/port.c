/* A whole port of the firmware loop: Arm's MPS2 board with the AN386 image (Cortex-M4F), as QEMU emulates it. */
#include "estigen_hil.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

#define UART_DATA REGISTER(0x40004000U)
#define UART_STATE REGISTER(0x40004004U)
#define UART_CONTROL REGISTER(0x40004008U)
#define UART_DIVIDER REGISTER(0x40004010U)
#define UART_SENDER_FULL 1U
#define UART_RECEIVER_FULL 2U
#define UART_SEND_AND_RECEIVE 3U

#define TIMER_CONTROL REGISTER(0x40000000U)
#define TIMER_VALUE REGISTER(0x40000004U)
#define TIMER_RELOAD REGISTER(0x40000008U)

#define COPROCESSOR_ACCESS REGISTER(0xE000ED88U)
#define FPU_ALLOWED (0xFU << 20U)

#define CLOCK_HERTZ 25000000U
#define BAUD 115200U

extern uint32_t stack_top[], data_image[], data_start[], data_end[], zeros_start[], zeros_end[];

static uint8_t read_byte(void)
{
    while ((UART_STATE & UART_RECEIVER_FULL) == 0U) {
    }
    return (uint8_t)UART_DATA;
}

static void write_byte(uint8_t byte)
{
    while ((UART_STATE & UART_SENDER_FULL) != 0U) {
    }
    UART_DATA = byte;
}

/* The timer falls once in each cycle of the core. */
static uint32_t cycles(void)
{
    return ~TIMER_VALUE;
}

void start(void)
{
    static const estigen_hil_port port = {read_byte, write_byte, cycles};
    const uint32_t *source = data_image;
    COPROCESSOR_ACCESS |= FPU_ALLOWED;
    __asm__ volatile("dsb\n isb" ::: "memory");
    for (volatile uint32_t *word = data_start; word < data_end; word++) {
        *word = *source++;
    }
    for (volatile uint32_t *word = zeros_start; word < zeros_end; word++) {
        *word = 0U;
    }
    UART_DIVIDER = CLOCK_HERTZ / BAUD;
    UART_CONTROL = UART_SEND_AND_RECEIVE;
    TIMER_RELOAD = UINT32_MAX;
    TIMER_CONTROL = 1U;
    for (;;) {
        estigen_hil_serve(&port, &estigen_hil_this_design);
    }
}

/* After a fault the board falls silent, which the host reports. */
static void halt(void)
{
    for (;;) {
    }
}

static const struct {
    uint32_t *stack;
    void (*reset)(void);
    void (*faults[5])(void);
} vectors __attribute__((section(".vectors"), used)) = {stack_top, start, {halt, halt, halt, halt, halt}};
