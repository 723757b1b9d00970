"""The parts of --help, in their order. Each holds the options for one task."""

PANELS = (
    OUTPUT := "Write",
    STEPS := "Prepare",
    FLAGS := "Shorthand for steps, in a fixed order",
    SPLITS := "The input's splits",
    RUNNING := "Run",
    OTHERS := "Options",
    READING := "Read files",
    TEXT := "Read CSV and text",
    HDF5 := "Read HDF5",
    BAD_ROWS := "Bad rows and risks",
    HELP := "Get help",
)
