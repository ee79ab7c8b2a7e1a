"""Every exported metric, declared once, and how SGLang's series become it. No input or output."""
