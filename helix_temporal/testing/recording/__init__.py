"""Records a model's conversations to a file, and replays them with no provider."""
