/* The memory of the MPS2 board with the AN386 image. */
ENTRY(start)
MEMORY {
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.*) *(.rodata .rodata.*) . = ALIGN(4); } > CODE
    .data : ALIGN(4) { data_start = .; *(.data .data.*) . = ALIGN(4); data_end = .; } > RAM AT > CODE
    .bss : ALIGN(4) { zeros_start = .; *(.bss .bss.*) . = ALIGN(4); zeros_end = .; } > RAM
    data_image = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
