"""What `credo demo` shows. It uses credo as any program would."""
