"""The parts of --help, in their order. Each holds the options for one task."""

PANELS = (
    COMMON := "Common options",
    COLUMNS := "Choose and change columns",
    ROWS := "Choose and order rows",
    SPLITS := "Split in other ways",
    PREPARING := "Prepare for a model",
    OUTPUT := "Shape the output",
    RUNNING := "Run the job",
    OTHERS := "Options",
    READING := "Read files",
    TEXT := "Read CSV and text",
    HDF5 := "Read HDF5",
    BAD_ROWS := "Skip bad rows",
    HELP := "Get help",
)
