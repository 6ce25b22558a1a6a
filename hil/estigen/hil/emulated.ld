/* An image for the emulator. The harness has sections of its own, so that the others are the estimator's size. */
ENTRY(Run)
SECTIONS {
    . = 0x10000;
    .harness : { KEEP(*(.harness)) KEEP(*(.harness_constants)) }
    .text : { *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    /* Writing to a page that holds code makes the emulator translate it again. */
    . = ALIGN(0x10000);
    .harness_data : { *(.harness_data) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.bss .bss.* .sbss .sbss.*) }
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame*) }
}
