"""The database: its connection, tables, migrations, job queue and change notifications."""
