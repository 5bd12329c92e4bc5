//! Stores on Azure Blob Storage and Google Cloud Storage. Only the CLI links this.
