"""The layouts that `pack` reads. Each lists its items cheaply; workers load them."""
