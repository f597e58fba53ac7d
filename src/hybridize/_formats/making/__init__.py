"""Making a `Model`: from captured code, a static program, an importer, or another model."""
