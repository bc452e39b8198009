"""How the state of a Pydantic AI run is kept in our transcript, with nothing stored twice."""
