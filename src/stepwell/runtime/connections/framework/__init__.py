"""An app whose database and open transactions a framework knows."""
